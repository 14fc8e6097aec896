"""The rows that are small C programs, which measure themselves."""

import json
import subprocess
from functools import partial
from pathlib import Path

from loader import preloading, require_binding
from runs import TIMEOUT_SECONDS, Row, RunFailed, Usage, in_turn, side_by_side

# Its time is shown too, so it has the machine to itself.
TIMED_JOB = "dense"


def run_job(binary: Path, name: str, library: Path) -> Usage:
    require_binding([binary, "--list"], library)
    job = subprocess.run(
        [binary, name],
        env=preloading(library),
        stdout=subprocess.PIPE,
        text=True,
        check=False,
        timeout=TIMEOUT_SECONDS,
    )
    if job.returncode:
        raise RunFailed(job.stdout.strip() or f"failed ({job.returncode})")
    return Usage(**json.loads(job.stdout))


def job_row(binary: Path, name: str, title: str, most_gib: int) -> Row:
    run = partial(run_job, binary, name)
    if name == TIMED_JOB:
        return Row(name, title, partial(in_turn, run))
    return Row(name, title, partial(side_by_side, run, most_gib))


def list_rows(binary: Path) -> list[Row]:
    listing = subprocess.check_output([binary, "--list"], text=True)
    return [job_row(binary, **json.loads(line)) for line in listing.splitlines()]

"""The real programs of the speed benchmark. They exit, so they have only a peak."""

import os
from functools import partial
from pathlib import Path

import preload
from applications import JOBS, PLAIN_MALLOC, run_job
from loader import preloading, require_binding
from redis_keys import require_redis_binding
from runs import Libraries, Outcomes, Row, Usage, side_by_side

MOST_GIB = 1


def measure_program(launcher: Path, name: str, libraries: Libraries) -> Outcomes:
    # A run with no preload comes first, to set the output that the others must match.
    outputs: dict[str, bytes] = {}
    preload.run_program(launcher, name, {"PATH": os.environ["PATH"]}, outputs)

    def run(library: Path) -> Usage:
        require_binding(["env", "--version"], library)  # any program shows that it loads
        environment = preloading(library) | PLAIN_MALLOC
        return Usage(preload.run_program(launcher, name, environment, outputs).peak_bytes)

    return side_by_side(run, MOST_GIB, libraries)


def run_redis_load(launcher: Path, library: Path) -> Usage:
    require_redis_binding(library)
    return Usage(run_job(launcher, JOBS["redis"], preloading(library))[0].peak_bytes)


def list_rows(launcher: Path) -> list[Row]:
    rows = []
    for name, job in JOBS.items():
        if name == "redis":
            measure = partial(side_by_side, partial(run_redis_load, launcher), MOST_GIB)
            rows.append(Row(name, job.title, measure, ("redis-server", "redis-benchmark")))
        else:
            measure = partial(measure_program, launcher, name)
            rows.append(Row(name, job.title, measure, (str(job.command[0]),)))
    return rows

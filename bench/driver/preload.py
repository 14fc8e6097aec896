"""Times unchanged programs and two stress loops, with each malloc preloaded in turn."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from applications import CORES, JOBS, preloading, run_job
from measure import (
    Failure,
    Outcome,
    Results,
    Row,
    Timing,
    attempt,
    fewer,
    run_workload,
    take_turns,
)

STRESS_LOOPS = {"server": "blocks that outlive their threads", "handoff": "producer to consumer"}
ROWS = [
    *(Row(f"malloc-{name}", "preload", job.title) for name, job in JOBS.items()),
    *(Row(f"malloc-{name}", "stress", title) for name, title in STRESS_LOOPS.items()),
]


def run_program(
    launcher: Path, name: str, environment: dict[str, str], outputs: dict[str, bytes]
) -> Timing:
    timing, output = run_job(launcher, JOBS[name], environment)
    if outputs.setdefault(name, output) != output:
        raise subprocess.SubprocessError(f"{name}'s output differs from its first run's")
    return timing


def combine(rounds: tuple[Outcome, ...]) -> Outcome:
    timings = [outcome for outcome in rounds if isinstance(outcome, Timing)]
    if len(timings) < len(rounds):
        return next(outcome for outcome in rounds if isinstance(outcome, Failure))
    nanoseconds = geometric_mean(timing.nanoseconds for timing in timings)
    return Timing(nanoseconds, max(timing.peak_bytes for timing in timings))


def race(
    launcher: Path, name: str, environments: list[dict[str, str]], rounds: int
) -> list[Outcome]:
    """All the mallocs share one core at once, so that a noisy spell slows each of them alike."""
    outputs: dict[str, bytes] = {}

    def run(environment: dict[str, str]) -> Outcome:
        os.sched_setaffinity(0, CORES[:1])  # this thread's, and so its children's
        return attempt(partial(run_program, launcher, name, environment, outputs))

    with ThreadPoolExecutor(len(environments)) as threads:
        heats = [list(threads.map(run, environments)) for _ in range(rounds)]
    return list(map(combine, zip(*heats, strict=True)))


def measure_preloads(
    folder: Path, libraries: dict[str, Path], rows: list[Row], rounds: int
) -> Results:
    environments = {name: preloading(path) for name, path in libraries.items()}

    def stress(allocator: str, row: Row) -> Timing:
        workload = replace(row, name=row.name.removeprefix("malloc-"))
        return run_workload(folder / "malloc", workload, environments[allocator])

    results: Results = {}
    for row in rows:
        if (name := row.name.removeprefix("malloc-")) in JOBS:
            print(row.name, file=sys.stderr)
            outcomes = race(folder / "launcher", name, list(environments.values()), fewer(rounds))
            results[row] = dict(zip(environments, outcomes, strict=True))
        else:
            results |= take_turns(list(environments), [row], rounds, stress)
    return results

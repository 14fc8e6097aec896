"""What a row is and what it yields, and how its allocators are run side by side."""

import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from measure import Failure
from procfs import read_sizes

GIB = 2**30
REST_SECONDS = 3
TIMEOUT_SECONDS = 240


@dataclass(frozen=True)
class Usage:
    peak_bytes: int
    rest_bytes: int | None = None  # None for a program that exits
    huge_bytes: int = 0  # at rest
    seconds: float = 0  # before the rest
    trimmed_by: str = ""  # the function's name


class RunFailed(Exception):
    """Its text fills a cell of the table, so it is a few words."""


Outcomes = dict[str, Usage | Failure]  # by allocator
Libraries = dict[str, Path]  # by allocator


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    measure: Callable[[Libraries], Outcomes]
    needs: tuple[str, ...] = ()  # programs


def attempt(run: Callable[[Path], Usage], library: Path) -> Usage | Failure:
    try:
        return run(library)
    except (RunFailed, subprocess.SubprocessError, OSError) as error:
        print(f"  {library.name}: {error}", file=sys.stderr)
        if isinstance(error, subprocess.TimeoutExpired | TimeoutError):
            return Failure("timed out")
        return Failure(str(error) if isinstance(error, RunFailed) else "failed")


def in_turn(run: Callable[[Path], Usage], libraries: Libraries) -> Outcomes:
    return {name: attempt(run, library) for name, library in libraries.items()}


def side_by_side(run: Callable[[Path], Usage], most_gib: int, libraries: Libraries) -> Outcomes:
    """Runs only as many at once as fit, since a shortage would take their pages away."""
    fitting = read_sizes(Path("/proc/meminfo"))["MemAvailable"] // (most_gib * GIB)
    with ThreadPoolExecutor(max(fitting, 1)) as threads:
        runs = {name: threads.submit(attempt, run, path) for name, path in libraries.items()}
    return {name: outcome.result() for name, outcome in runs.items()}

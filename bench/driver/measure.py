"""Runs the benchmark's binaries, a fresh process for each measurement."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

# A slow allocator stops here by itself and is judged on the work it has done.
TIME_CAP_SECONDS = 0.3
# One that hangs, or is this slow to set up, is killed.
TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Row:
    name: str
    group: str
    title: str


@dataclass(frozen=True)
class Timing:
    nanoseconds: float  # for each operation
    peak_bytes: int
    operations: int
    capped: bool
    lent_bytes: int  # the most that a nested pool held of its parent


@dataclass(frozen=True)
class Failure:
    reason: str


Outcome = Timing | Failure
Results = dict[Row, dict[str, Outcome]]  # by row, then by allocator


def list_rows(binary: Path) -> list[Row]:
    listing = subprocess.check_output([binary, "--list"], text=True)
    return [Row(**json.loads(line)) for line in listing.splitlines()]


def read_version(binary: Path) -> str:
    return subprocess.check_output([binary, "--version"], text=True).strip()


def measure_once(binary: Path, row: Row) -> Outcome:
    command = [str(binary), row.name, "1", str(TIME_CAP_SECONDS)]
    try:
        output = subprocess.check_output(command, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return Failure("timed out")
    except subprocess.CalledProcessError as error:
        print(error, file=sys.stderr)
        return Failure("failed")
    return Timing(**json.loads(output))


def measure_all(binaries: list[Path], rows: list[Row], rounds: int) -> Results:
    """Keeps each allocator's fastest run of each row, unless any of its runs failed."""
    results: Results = {row: {} for row in rows}
    # Rounds are the outer loop, so that a noisy spell cannot spoil every run of a row.
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        first = number % len(binaries)
        for row in rows:
            for binary in binaries[first:] + binaries[:first]:
                best = results[row].get(binary.name)
                if isinstance(best, Failure):
                    continue
                new = measure_once(binary, row)
                if best is None or isinstance(new, Failure) or new.nanoseconds < best.nanoseconds:
                    results[row][binary.name] = new
    return results

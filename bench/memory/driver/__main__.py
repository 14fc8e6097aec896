"""Measures resident memory with each malloc preloaded, and prints a Markdown table."""

import argparse
import shutil
import sys
from pathlib import Path

import jobs
import postgres_idle
import programs
import redis_keys
from measure import SUBJECT, Failure
from runs import Libraries, Row
from table import format_table


def parse_options() -> tuple[list[Row], Libraries]:
    parser = argparse.ArgumentParser(prog="driver", description=__doc__)
    parser.add_argument("jobs", type=Path, help="the binary that has the C jobs")
    parser.add_argument("--launcher", type=Path, required=True)
    parser.add_argument("--mallocs", nargs="+", required=True, metavar="NAME=LIBRARY")
    parser.add_argument("--rows", nargs="*", default=[], help="default: all")
    options = parser.parse_args()

    rows = jobs.list_rows(options.jobs) + programs.list_rows(options.launcher)
    rows += [postgres_idle.ROW, *redis_keys.ROWS]
    choices = [row.name for row in rows]
    if unknown := [name for name in options.rows if name not in choices]:
        parser.error(f"no row {unknown[0]!r}; choose from: {' '.join(choices)}")
    rows = [row for row in rows if row.name in (options.rows or choices)]
    for row in rows:
        if missing := [program for program in row.needs if not shutil.which(program)]:
            parser.error(f"{row.name} needs {missing[0]}; install it, or choose other ROWS")

    libraries: Libraries = {}
    for name, _, library in (malloc.partition("=") for malloc in options.mallocs):
        if not Path(library).is_file():
            parser.error(f"no library for {name}; install it, or choose other MALLOCS")
        libraries[name] = Path(library).resolve()
    if SUBJECT not in libraries:
        parser.error(f"--mallocs must include {SUBJECT}")
    return rows, libraries


def main() -> int:
    rows, libraries = parse_options()
    results = {}
    for row in rows:
        print(f"measuring {row.name}", file=sys.stderr)
        results[row] = row.measure(libraries)
    print(format_table(results))
    # A missed target or a peer's failure is a result; our failure is a bug.
    return any(isinstance(outcomes[SUBJECT], Failure) for outcomes in results.values())


if __name__ == "__main__":
    sys.exit(main())

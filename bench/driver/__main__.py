"""Times libpool beside its peers and prints a Markdown table."""

import argparse
import sys
from pathlib import Path

from measure import Failure, list_rows, measure_all, read_version
from report import SUBJECT, format_report


def main() -> int:
    parser = argparse.ArgumentParser(prog="driver", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a binary named for each allocator")
    parser.add_argument("--peers", nargs="*", default=[])
    parser.add_argument("--rows", nargs="*", default=[], help="default: all")
    parser.add_argument("--rounds", type=int, required=True)
    options = parser.parse_args()

    binaries = [options.folder.resolve() / name for name in (SUBJECT, *options.peers)]
    known = {row.name: row for row in list_rows(binaries[0])}
    if unknown := [name for name in options.rows if name not in known]:
        parser.error(f"no row {unknown[0]!r}; choose from: {' '.join(known)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    results = measure_all(binaries, [known[name] for name in options.rows or known], options.rounds)
    versions = {binary.name: read_version(binary) for binary in binaries}
    print(format_report(results, versions, options.rounds))
    # A peer's failure is a result; ours is a bug.
    return any(isinstance(outcomes[SUBJECT], Failure) for outcomes in results.values())


if __name__ == "__main__":
    sys.exit(main())

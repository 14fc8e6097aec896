"""Times libpool beside its peers and prints a Markdown table."""

import argparse
import sys
from pathlib import Path

from measure import Failure, Outcome, list_rows, measure_all, read_version
from providers import COMPARISONS, format_comparisons, measure_comparisons
from report import SUBJECT, format_report


def main() -> int:
    parser = argparse.ArgumentParser(prog="driver", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a binary named for each allocator")
    parser.add_argument("--peers", nargs="*", default=[])
    parser.add_argument("--rows", nargs="*", default=[], help="default: all")
    parser.add_argument("--rounds", type=int, required=True)
    options = parser.parse_args()

    binaries = [options.folder.resolve() / name for name in (SUBJECT, *options.peers)]
    known = {row.name: row for row in list_rows(binaries[0]) if row.group != "provider"}
    choices = [*known, *COMPARISONS]
    if unknown := [name for name in options.rows if name not in choices]:
        parser.error(f"no row {unknown[0]!r}; choose from: {' '.join(choices)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")

    chosen = options.rows or choices
    tables: list[str] = []
    own_outcomes: list[Outcome] = []
    if rows := [known[name] for name in chosen if name in known]:
        results = measure_all(binaries, rows, options.rounds)
        versions = {binary.name: read_version(binary) for binary in binaries}
        tables.append(format_report(results, versions, options.rounds))
        own_outcomes += (outcomes[SUBJECT] for outcomes in results.values())
    if names := [name for name in chosen if name in COMPARISONS]:
        pairs = measure_comparisons(options.folder.resolve(), names, options.rounds)
        tables.append(format_comparisons(pairs, options.rounds))
        own_outcomes += (own for own, _ in pairs.values())
    print("\n\n".join(tables))
    # A peer's failure is a result; ours is a bug.
    return any(isinstance(outcome, Failure) for outcome in own_outcomes)


if __name__ == "__main__":
    sys.exit(main())

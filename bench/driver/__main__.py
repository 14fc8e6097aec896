"""Times libpool beside its peers and prints Markdown tables."""

import argparse
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import chart
import preload
import report
import traces
from measure import (
    SUBJECT,
    Failure,
    Outcome,
    Results,
    Row,
    fewer,
    list_rows,
    measure_all,
    read_version,
)
from providers import COMPARISONS, format_comparisons, measure_comparisons


@dataclass(frozen=True)
class Table:
    title: str
    format: Callable[[Results], str]
    left_out: tuple[str, ...] = ()  # peers, by the start of their names
    is_slow: bool = False
    is_charted: bool = False
    is_headline: bool = False
    is_default: bool = True


STOCK = "mimalloc-stock"
TABLES = {
    "traces": Table(
        "Real programs' traces", report.format_traces, is_charted=True, is_headline=True
    ),
    "pool": Table("Pools", report.format_pools, (STOCK,), is_charted=True, is_headline=True),
    "program": Table("Programs on a pool", report.format_speeds, (STOCK,), is_charted=True),
    "hard": Table("Hard cases", report.format_speeds, (STOCK, "umf"), is_charted=True),
    "probes": Table("Probes", report.format_speeds, (STOCK, "umf"), is_default=False),
    "shifting": Table("Shifting sizes", report.format_speeds, ("umf",), True, is_charted=True),
    "scale": Table("Scale", report.format_scaling, (STOCK, "umf"), is_slow=True),
    "latency": Table("Slow calls", report.format_latencies, ("umf", "jemalloc"), is_slow=True),
    "preload": Table("As malloc", report.format_preloads, is_charted=True, is_headline=True),
    "stress": Table("Stress loops as malloc", report.format_speeds, is_charted=True),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="driver", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a binary named for each allocator")
    parser.add_argument("--peers", nargs="*", required=True)
    parser.add_argument("--mallocs", nargs="*", default=[], metavar="NAME=LIBRARY")
    parser.add_argument("--replay", type=Path, required=True, help="pool-replay")
    parser.add_argument("--rows", nargs="*", default=[], help="rows or whole tables; default: most")
    parser.add_argument("--rounds", type=int, required=True)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    options = parser.parse_args()
    options.known = [*list_rows(options.folder / SUBJECT), *preload.ROWS, *traces.ROWS]
    choices = [*TABLES, *(row.name for row in options.known if row.group in TABLES), *COMPARISONS]
    if unknown := [name for name in options.rows if name not in choices]:
        parser.error(f"no row {unknown[0]!r}; choose from: {' '.join(choices)}")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    tables = [group for group, table in TABLES.items() if table.is_default]
    options.rows = set(options.rows or [*tables, *COMPARISONS])
    return options


def measure_table(table: Table, rows: list[Row], options: argparse.Namespace) -> Results:
    rounds = fewer(options.rounds) if table.is_slow else options.rounds
    print(f"{table.title}:\n", flush=True)
    pairs = (malloc.split("=", 1) for malloc in options.mallocs)
    libraries = {name: Path(library) for name, library in pairs}
    if rows[0] in traces.ROWS:
        recorded = traces.Traces(options.folder / "traces", options.replay)
        return recorded.measure(libraries, rows, rounds)
    if rows[0] in preload.ROWS:
        return preload.measure_preloads(options.folder, libraries, rows, rounds)
    peers = [peer for peer in options.peers if not peer.startswith(table.left_out)]
    return measure_all(options.folder, [SUBJECT, *(peers or options.peers)], rows, rounds)


def main() -> int:
    options = parse_options()
    own_outcomes: list[Outcome] = []
    charted: dict[str, dict[str, float]] = {}
    headlines: list[str] = []
    for group, table in TABLES.items():
        rows = [row for row in options.known if row.group == group]
        if rows := [row for row in rows if options.rows & {group, row.name}]:
            results = measure_table(table, rows, options)
            print(table.format(results), end="\n\n", flush=True)
            own_outcomes += (outcomes[SUBJECT] for outcomes in results.values())
            results = report.less_floor(results) if rows[0] in traces.ROWS else results
            if table.is_headline:
                headlines.append(report.format_headline(table.title, results))
            if table.is_charted:
                charted[table.title] = report.speed_ratios(results, report.peers_in(results))
    if names := [name for name in COMPARISONS if name in options.rows]:
        pairs = measure_comparisons(options.folder, names, options.rounds)
        print(format_comparisons(pairs, options.rounds), end="\n\n")
        own_outcomes += (own for own, _ in pairs.values())
    names = [SUBJECT, *options.peers]
    versions = (f"{name} {read_version(options.folder / name)}" for name in names)
    print(
        "Time for one operation, with that run's peak resident memory. † Stopped at its time cap."
    )
    print(f"Speed is {SUBJECT}'s over the fastest peer's, and memory its peak over mimalloc's.")
    print(f"Versions: {', '.join(versions)}.")
    print("", *headlines, sep="\n")
    if options.chart:
        options.chart.write_text(chart.draw(charted), encoding="utf-8")
    # A peer's failure is a result; ours is a bug.
    return any(isinstance(outcome, Failure) for outcome in own_outcomes)


if __name__ == "__main__":
    sys.exit(main())

"""Turns results into Markdown."""

from collections.abc import Iterable
from itertools import pairwise
from statistics import geometric_mean

from measure import SUBJECT, Failure, Outcome, Results, Timing

MIB = 2**20
LATENCIES = [
    f"{figure}, {phase}"
    for phase in ("growing to 10 million blocks", "churning among them")
    for figure in ("99.99th percentile", "Worst call")
]


def peers_in(results: Results) -> list[str]:
    return [name for name in next(iter(results.values())) if name != SUBJECT]


def timings_of(outcomes: dict[str, Outcome], names: Iterable[str]) -> list[Timing]:
    return [outcome for name in names if isinstance(outcome := outcomes[name], Timing)]


def speed_ratios(results: Results, peers: list[str]) -> dict[str, float]:
    """For each row that both finished, the subject's speed over the fastest of these peers'."""
    return {
        row.name: min(timing.nanoseconds for timing in timings) / own.nanoseconds
        for row, outcomes in results.items()
        if isinstance(own := outcomes[SUBJECT], Timing) and (timings := timings_of(outcomes, peers))
    }


def memory_ratio(outcomes: dict[str, Outcome]) -> float | None:
    """The subject's peak over that of mimalloc, in whichever set-up held less."""
    timings = timings_of(outcomes, (name for name in outcomes if name.startswith("mimalloc")))
    if isinstance(own := outcomes[SUBJECT], Failure) or not timings:
        return None
    return own.peak_bytes / min(timing.peak_bytes for timing in timings)


def format_time(nanoseconds: float) -> str:
    for unit, size in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size * 0.9995:  # from here up, three digits round to the larger unit
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def format_ratio(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def format_outcome(outcome: Outcome) -> str:
    if isinstance(outcome, Failure):
        return outcome.reason
    mark = "†" if outcome.capped else ""
    return f"{format_time(outcome.nanoseconds)}{mark} ({outcome.peak_bytes / MIB:.0f} MiB)"


def format_lines(lines: list[list[str]]) -> str:
    """Padded, to be readable in a terminal too."""
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in others)]
    padded = (
        [title.ljust(first), *map(str.rjust, cells, others)]
        for title, *cells in (lines[0], rule, *lines[1:])
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def format_speeds(results: Results) -> str:
    peers = peers_in(results)
    ratios = speed_ratios(results, peers)
    lines = [["Workload", SUBJECT, *peers, "Speed", "Memory"]]
    for row, outcomes in results.items():
        cells = [format_outcome(outcomes[name]) for name in (SUBJECT, *peers)]
        cells += map(format_ratio, (ratios.get(row.name), memory_ratio(outcomes)))
        lines.append([f"`{row.name}`: {row.title}", *cells])
    return format_lines(lines)


def format_summary(results: Results, peers: list[str], against: str) -> str:
    if not (ratios := speed_ratios(results, peers)):
        return f"- Against {against}: no row to compare."
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"- Against {against}, on {len(ratios)} of {len(results)} rows: geometric mean "
        f"**{geometric_mean(ratios.values()):.2f}x**, minimum **{ratios[worst]:.2f}x** (`{worst}`)."
    )


def format_pools(results: Results) -> str:
    peers = peers_in(results)
    lines = [format_speeds(results), "", format_summary(results, peers, "each row's fastest peer")]
    if umf := [peer for peer in peers if peer.startswith("umf")]:
        lines.append(format_summary(results, umf, "UMF's faster pool"))
    return "\n".join(lines)


def format_preloads(results: Results) -> str:
    def mean_ratio(peer: str) -> float:
        return geometric_mean(speed_ratios(results, [peer]).values() or [float("inf")])

    best = min(peers_in(results), key=mean_ratio)
    summary = format_summary(results, [best], f"the best single peer, {best}")
    return f"{format_pools(results)}\n{summary}"


def format_scaling(results: Results) -> str:
    """Rows come in pairs, of which the second has ten times as much of something."""
    allocators = [SUBJECT, *peers_in(results)]
    lines = [["Ten times the", *allocators, f"{SUBJECT}'s bookkeeping a block"]]
    for (row, few), (larger, many) in pairwise(results.items()):
        if row.name.split("-")[0] != larger.name.split("-")[0]:
            continue
        cells, bookkeeping = [], "-"
        for name in allocators:
            before, after = few[name], many[name]
            if isinstance(before, Failure) or isinstance(after, Failure):
                cells.append("failed")
                continue
            times = f"{format_time(before.nanoseconds)} to {format_time(after.nanoseconds)}"
            cells.append(f"{times} ({after.nanoseconds / before.nanoseconds:.2f}x)")
            if name == SUBJECT:
                bookkeeping = f"{before.bookkeeping:.1f} B to {after.bookkeeping:.1f} B"
        lines.append([f"{row.title}, then {larger.title}", *cells, bookkeeping])
    return format_lines(lines)


def format_latencies(results: Results) -> str:
    (outcomes,) = results.values()
    columns = [
        [outcome.reason] * len(LATENCIES)
        if isinstance(outcome, Failure)
        else [format_time(nanoseconds) for nanoseconds in outcome.latencies]
        for outcome in outcomes.values()
    ]
    lines = map(list, zip(LATENCIES, *columns, strict=True))
    return format_lines([["One call", *outcomes], *lines])

"""Turns results into Markdown."""

from statistics import geometric_mean

from measure import TIME_CAP_SECONDS, Failure, Outcome, Results, Timing

SUBJECT = "libpool"


def speed_ratio(outcomes: dict[str, Outcome], peers: list[str]) -> float | None:
    """The subject's speed over that of the fastest of these peers, if both were timed."""
    own = outcomes[SUBJECT]
    timings = [outcome for peer in peers if isinstance(outcome := outcomes[peer], Timing)]
    if isinstance(own, Failure) or not timings:
        return None
    return min(timing.nanoseconds for timing in timings) / own.nanoseconds


def format_time(nanoseconds: float) -> str:
    for unit, size in (("ms", 1e6), ("µs", 1e3)):
        if nanoseconds >= size * 0.9995:  # from here up, three digits round to the larger unit
            return f"{nanoseconds / size:.3g} {unit}"
    return f"{nanoseconds:.3g} ns"


def format_outcome(outcome: Outcome) -> str:
    if isinstance(outcome, Failure):
        return outcome.reason
    mark = "†" if outcome.capped else ""
    return f"{format_time(outcome.nanoseconds)}{mark} ({outcome.peak_bytes / 2**20:.0f} MiB)"


def format_table(results: Results, peers: list[str]) -> str:
    allocators = [SUBJECT, *peers]
    lines = [["Workload", *allocators, "Ratio"]]
    for row, outcomes in results.items():
        ratio = speed_ratio(outcomes, peers)
        cells = [format_outcome(outcomes[name]) for name in allocators]
        lines.append([f"`{row.name}`: {row.title}", *cells, f"{ratio:.2f}x" if ratio else "-"])

    # Padded, to be readable in a terminal too.
    first, *others = (max(map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *(":".rjust(width, "-") for width in others)])
    padded = ([title.ljust(first), *map(str.rjust, cells, others)] for title, *cells in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)


def format_summary(results: Results, peers: list[str], against: str) -> str:
    rows = [row for row in results if row.group == "pool"]
    ratios = {row.name: ratio for row in rows if (ratio := speed_ratio(results[row], peers))}
    if not ratios:
        return f"- Against {against}: no pool row to compare."
    worst = min(ratios, key=ratios.__getitem__)
    return (
        f"- Against {against}, on {len(ratios)} of {len(rows)} pool rows: geometric mean "
        f"**{geometric_mean(ratios.values()):.2f}x**, minimum **{ratios[worst]:.2f}x** (`{worst}`)."
    )


def format_report(results: Results, versions: dict[str, str], rounds: int) -> str:
    peers = [name for name in versions if name != SUBJECT]
    lines = [
        format_table(results, peers),
        "",
        f"Time an operation, best of {rounds}, with that run's peak resident memory. Ratio is",
        f"{SUBJECT}'s speed over the fastest peer's. † Stopped early, after {TIME_CAP_SECONDS} s.",
        "",
        format_summary(results, peers, "the fastest peer of each row"),
    ]
    if umf := [peer for peer in peers if peer.startswith("umf")]:
        lines.append(format_summary(results, umf, "UMF's faster pool"))
    lines.append(f"- Versions: {', '.join(map(' '.join, versions.items()))}.")
    return "\n".join(lines)

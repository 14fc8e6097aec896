"""Judges libpool against the leanest peer, and turns the results into Markdown."""

from collections.abc import Iterator

from jobs import TIMED_JOB
from measure import SUBJECT, Failure
from report import MIB, format_lines
from runs import REST_SECONDS, Outcomes, Row, Usage

FACTOR, ALLOWANCE_MIB = 1.25, 24


def format_cell(outcome: Usage | Failure) -> str:
    if isinstance(outcome, Failure):
        return outcome.reason
    sizes = (outcome.peak_bytes, outcome.rest_bytes)
    return " / ".join(f"{size / MIB:.0f}" for size in sizes if size is not None)


def judge(own_bytes: int, peers_bytes: list[int]) -> str:
    limit = FACTOR * min(peers_bytes) + ALLOWANCE_MIB * MIB
    return "yes" if own_bytes <= limit else f"**no** (over {limit / MIB:.0f})"


def finished(outcomes: Outcomes) -> dict[str, Usage]:
    return {name: usage for name, usage in outcomes.items() if isinstance(usage, Usage)}


def format_verdict(outcomes: Outcomes) -> str:
    peers = finished(outcomes)
    if not (own := peers.pop(SUBJECT, None)):
        return "**no**"
    if not peers:
        return "no peer"
    verdicts = [judge(own.peak_bytes, [peer.peak_bytes for peer in peers.values()])]
    if own.rest_bytes is not None:
        verdicts.append(judge(own.rest_bytes, [peer.rest_bytes or 0 for peer in peers.values()]))
    return " / ".join(verdicts)


def format_notes(results: dict[Row, Outcomes]) -> Iterator[str]:
    yield f"- Resident MiB at the peak / at rest, {REST_SECONDS} s after the job's last call."
    yield f"- The target for each is {FACTOR}x that of its leanest peer, plus {ALLOWANCE_MIB} MiB."
    trims: dict[str, str] = {}
    for row, outcomes in results.items():
        usages = finished(outcomes).items()
        trims |= {name: usage.trimmed_by for name, usage in usages if usage.trimmed_by}
        if row.name == TIMED_JOB:
            figures = (
                f"{name} {usage.huge_bytes / MIB:.0f} MiB and {usage.seconds:.2f} s"
                for name, usage in usages
            )
            yield f"- Huge pages and time to fill in `{row.name}`: {', '.join(figures)}."
    if trims:
        calls = (f"`{function}` in {name}" for name, function in trims.items())
        yield f"- A trim calls {', '.join(calls)}."


def format_table(results: dict[Row, Outcomes]) -> str:
    lines = [["Workload", *next(iter(results.values())), "Within target"]]
    for row, outcomes in results.items():
        cells = map(format_cell, outcomes.values())
        lines.append([f"`{row.name}`: {row.title}", *cells, format_verdict(outcomes)])
    return "\n".join([format_lines(lines), "", *format_notes(results)])

"""Rows that time libpool's other providers, each beside one rival and against its own target."""

from dataclasses import dataclass
from pathlib import Path

from measure import Failure, Outcome, Timing, list_rows, measure_all
from report import format_time


@dataclass(frozen=True)
class Comparison:
    title: str
    workload: str
    subject: str
    rival: str
    max_time_ratio: float | None = None
    max_lent_kib: int | None = None


COMPARISONS = {
    "shared-churn": Comparison(
        "churn on shared memory", "churn", "libpool-shared", "libpool", max_time_ratio=1.1
    ),
    "nested": Comparison(
        "create, one Lua state, destroy", "nested", "libpool", "mimalloc", max_lent_kib=256
    ),
    "open": Comparison("open and close a mapped block", "open", "libpool-shared", "umf-shared"),
    "open-no-fd": Comparison("the same with fd -1", "open-no-fd", "libpool-shared", "umf-shared"),
    "open-frame": Comparison(
        "open and close one frame at a time", "open-frame", "libpool-shared", "umf-shared"
    ),
}

Pairs = dict[str, tuple[Outcome, Outcome]]  # the subject's and the rival's, by comparison


def measure_comparisons(folder: Path, names: list[str], rounds: int) -> Pairs:
    pairs: Pairs = {}
    for name in names:
        comparison = COMPARISONS[name]
        rows = list_rows(folder / comparison.subject)
        (row,) = (row for row in rows if row.name == comparison.workload)
        outcomes = measure_all(folder, [comparison.subject, comparison.rival], [row], rounds)[row]
        pairs[name] = outcomes[comparison.subject], outcomes[comparison.rival]
    return pairs


def format_cell(outcome: Outcome) -> str:
    return outcome.reason if isinstance(outcome, Failure) else format_time(outcome.nanoseconds)


def format_verdict(target: str, met: bool) -> list[str]:
    return [target, "yes" if met else "**no**"]


def format_lines(name: str, own: Outcome, rival: Outcome) -> list[list[str]]:
    comparison = COMPARISONS[name]
    ratio = None
    if isinstance(own, Timing) and isinstance(rival, Timing):
        ratio = own.nanoseconds / rival.nanoseconds
    verdict = ["", ""]
    if limit := comparison.max_time_ratio:
        verdict = format_verdict(f"at most {limit}x", ratio is not None and ratio <= limit)
    times = [format_cell(own), f"{format_cell(rival)} ({comparison.rival})"]
    lines = [[f"`{name}`: {comparison.title}", *times, f"{ratio:.2f}x" if ratio else "-", *verdict]]

    if comparison.max_lent_kib and isinstance(own, Timing):
        kib, limit = own.lent_bytes / 1024, comparison.max_lent_kib
        verdict = format_verdict(f"under {limit} KiB", kib < limit)
        lines.append([f"`{name}`: peak taken from the parent", f"{kib:.0f} KiB", "", "", *verdict])
    return lines


def format_comparisons(pairs: Pairs, rounds: int) -> str:
    lines = (line for name, pair in pairs.items() for line in format_lines(name, *pair))
    return "\n".join(
        [
            "| Figure | libpool | Beside | Time ratio | Target | Met |",
            "|---|--:|--:|--:|--:|---|",
            *(f"| {' | '.join(cells)} |" for cells in lines),
            "",
            f"Time an operation, best of {rounds}. A time ratio below 1 is in libpool's favour.",
        ]
    )

"""Turns figures into Markdown."""

from dataclasses import dataclass
from statistics import median

MIB = 2**20


@dataclass(frozen=True)
class Row:
    title: str
    measured: str
    beside: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None


def format_ms(seconds: list[float]) -> str:
    return f"{median(seconds) * 1e3:.0f} ms"


def format_mib(size: float) -> str:
    return f"{size / MIB:.1f} MiB"


def median_ratio(these: list[float], those: list[float]) -> float:
    return median(this / that for this, that in zip(these, those, strict=True))


def format_table(rows: list[Row]) -> str:
    lines = ["| Figure | Measured | Beside | Ratio | Target | Met |", "|---|--:|--:|--:|--:|---|"]
    for row in rows:
        verdict = {True: "yes", False: "**no**", None: ""}[row.met]
        cells = [row.title, row.measured, row.beside, row.ratio, row.target, verdict]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)

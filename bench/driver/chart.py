"""Draws speed ratios as bars to either side of 1x, on a scale of doublings."""

from html import escape
from math import ceil, floor, log2

WIDTH, LEFT, RIGHT, TOP, LINE = 720, 170, 60, 44, 18
STYLE = """<style>
text { font: 12px sans-serif; fill: #222 } .heading { font-weight: bold }
line { stroke: #ddd } .level { stroke: #222 } .ahead { fill: #2a6fb0 } .behind { fill: #c8551b }
</style>"""
TITLE = "libpool's speed over that of the fastest peer on each workload"


def text(x: float, y: float, words: str, anchor: str = "start", style: str = "") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}"'
    return f'<text {place} class="{style}">{escape(words, quote=False)}</text>'


def draw(sections: dict[str, dict[str, float]]) -> str:
    doublings = [log2(ratio) for ratios in sections.values() for ratio in ratios.values()]
    low, high = min(floor(min(doublings)), -1), max(ceil(max(doublings)), 1)
    height = TOP + LINE * (len(doublings) + len(sections) + 1)

    def x_of(ratio: float) -> float:
        return LEFT + (log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img">',
        f"<title>{TITLE}</title>",
        STYLE,
        '<rect width="100%" height="100%" fill="#fff"/>',
        text(WIDTH / 2, LINE, TITLE, "middle", "heading"),
    ]
    for ratio in (2.0**power for power in range(low, high + 1)):
        x, style = f"{x_of(ratio):.0f}", "level" if ratio == 1 else ""
        parts.append(f'<line x1="{x}" x2="{x}" y1="{TOP}" y2="{height - 8}" class="{style}"/>')
        parts.append(text(x_of(ratio), TOP - 4, f"{ratio:g}x", "middle"))
    y = TOP
    for heading, ratios in sections.items():
        parts.append(text(8, y := y + LINE, heading, style="heading"))
        for name, ratio in ratios.items():
            start, end = sorted((x_of(1), x_of(ratio)))
            parts.append(text(20, y := y + LINE, name))
            parts.append(
                f'<rect x="{start:.0f}" y="{y - 11}" width="{end - start:.0f}" height="13" '
                f'class="{"ahead" if ratio >= 1 else "behind"}"/>'
            )
            parts.append(text(end + 5, y, f"{ratio:.2f}x"))
    return "\n".join([*parts, "</svg>\n"])

"""Figures as Markdown tables and a chart, and their place in the performance page."""

import re
from collections.abc import Sequence
from pathlib import Path

from .timing import Figure, Row

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6)
    return f"{seconds * scale:.{0 if seconds * scale >= 10 else 1}f} {unit}"


def _times(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}×"


def cells(row: Row | Figure) -> list[str]:
    if isinstance(row, Figure):
        return list(row)
    target = "" if row.target is None else f"{row.target:g}×"
    target += " (missed)" if row.target and round(row.ratio, 2) < row.target else ""
    return [row.work, row.peer, _duration(row.ours), _times(row.ratio), target]


def _lines(lines: Sequence[Sequence[str]]) -> str:
    heading, *rest = lines
    return "\n".join(f"| {' | '.join(line)} |" for line in [heading, ["---"] * len(heading), *rest])


def table(rows: Sequence[Row] | Sequence[Figure]) -> str:
    if isinstance(rows[0], Figure):
        return _lines([["what", "measured", "target"], *map(cells, rows)])
    return _lines([["work", "peer", "our time", "speed", "target"], *map(cells, rows)])


def write_table(group: str, rows: Sequence[Row] | Sequence[Figure]) -> None:
    section = re.compile(rf"(<!-- {group} -->\n).*?(<!-- end -->)", re.DOTALL)
    PAGE.write_text(section.sub(lambda m: f"{m[1]}\n{table(rows)}\n\n{m[2]}", PAGE.read_text()))


def write_chart(rows: Sequence[Row]) -> None:
    from matplotlib.figure import Figure as Canvas

    labels = [f"{row.work}\nagainst {row.peer}" for row in rows]
    ratios = [row.ratio for row in rows]
    figure = Canvas(figsize=(8, 0.36 * len(rows) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#26806b" if ratio >= 1 else "#c1613c" for ratio in ratios]
    axes.barh(range(len(rows)), [ratio - 1 for ratio in ratios], 0.6, left=1, color=colours)
    for line, ratio in enumerate(ratios):
        axes.text(max(ratio, 1) * 1.06, line, _times(ratio), va="center", fontsize=9)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.3, 2.2 * max(ratios)), ylim=(len(rows) - 0.4, -0.6))
    axes.set_xticks(ticks := [1, 2, 5, 10, 30, 100], [f"{tick}×" for tick in ticks])
    axes.set_yticks(range(len(rows)), labels, fontsize=8)
    axes.set_xlabel("the peer's time ÷ treecat's")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_name("speed.png"), dpi=130)

"""The figure of learning curves: a panel for each task, a colour for each label."""

import math
from collections import Counter
from collections.abc import Sequence
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from ecmem.diagnostics.curves import AXES, Curve, band
from ecmem.diagnostics.figures import COLOURS, new_figure

Style = dict[str, Any]  # keyword arguments of a Matplotlib line

_Y_TITLES = {
    "eval_return": "Evaluation return",
    "eval_value_bias": "Value \N{MINUS SIGN} true return",
    "eval_value_error": "|Value \N{MINUS SIGN} true return|",
}
_DASHES = ("-", "--", ":", "-.")
_DATA_LINE: Style = {"color": "0.35", "ls": "--", "lw": 1}
_RANDOM_LINE: Style = {"color": "0.35", "ls": ":", "lw": 1.2}


def line_styles(curves: Sequence[Curve]) -> dict[str, Style]:
    """A style for each label. When the colours run out, they repeat with other dashes."""
    styles = {}
    for index, label in enumerate(dict.fromkeys(curve.label for curve in curves)):
        lap, colour = divmod(index, len(COLOURS))
        styles[label] = {"color": COLOURS[colour], "ls": _DASHES[lap % len(_DASHES)]}
    return styles


def title_of(column: str) -> str:
    """What an axis calls a column of progress.csv."""
    if column.endswith("success"):
        return "Success rate"
    return _Y_TITLES.get(column, column)


def draw_curves(
    curves: Sequence[Curve], x: str = "steps", y: str = "eval_return", columns: int = 3
) -> Figure:
    """Each label's mean and band on each task, with up to `columns` panels in a row."""
    tasks = list(dict.fromkeys(curve.task for curve in curves))
    styles = line_styles(curves)
    legend = [(_with_run_count(label, curves), style) for label, style in styles.items()]
    if any(curve.data_return is not None for curve in curves):
        legend.append(("the data's return", _DATA_LINE))
    if any(curve.random_return is not None for curve in curves):
        legend.append(("a random policy", _RANDOM_LINE))

    # Sizes are in inches.
    columns = min(columns, len(tasks))
    rows = math.ceil(len(tasks) / columns)
    width = max(3.3 * columns, 4.6)
    entry_width = 1.2 + 0.07 * max(map(len, styles))
    legend_columns = max(1, min(len(legend), int(width / entry_width)))
    height = 2.6 * rows + 0.4 + 0.2 * math.ceil(len(styles) / legend_columns)

    with new_figure(width, height) as figure:
        for index, task in enumerate(tasks):
            axes = figure.add_subplot(rows, columns, index + 1)
            _draw_panel(axes, [curve for curve in curves if curve.task == task], styles, x)
            axes.set_title(fill(task, 34, replace_whitespace=False))
            if index % columns == 0:
                axes.set_ylabel(title_of(y))
        figure.legend(
            [Line2D([], [], **style) for _, style in legend],
            [text for text, _ in legend],
            loc="outside lower center",
            ncols=legend_columns,
        )
    return figure


def _draw_panel(axes: Axes, curves: Sequence[Curve], styles: dict[str, Style], x: str) -> None:
    """The curves of one task."""
    for label, style in styles.items():
        group = [curve for curve in curves if curve.label == label]
        if group:
            _draw_group(axes, group, style)
    for level in {curve.data_return for curve in curves if curve.data_return is not None}:
        axes.axhline(level, **_DATA_LINE)
    for level in {curve.random_return for curve in curves if curve.random_return is not None}:
        axes.axhline(level, **_RANDOM_LINE)

    steps_are_updates = x == "steps" and all(curve.offline for curve in curves)
    axes.set_xlabel(AXES["updates" if steps_are_updates else x].title)
    is_a_count = x != "minutes"
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=is_a_count))
    if is_a_count:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(True)


def _draw_group(axes: Axes, group: Sequence[Curve], style: Style) -> None:
    """The mean and band of runs that differ in their seeds, or a lone run's own interval."""
    grid, mean, low, high = band(group)
    own = group[0].interval
    if len(group) == 1 and own is not None:
        low, high = (np.interp(grid, group[0].x, ends) for ends in own.T)
    if len(grid) == 1:
        axes.vlines(grid, low, high, color=style["color"], alpha=0.4)
    axes.plot(grid, mean, lw=1.6, marker="o" if len(grid) == 1 else "", zorder=3, **style)
    axes.fill_between(grid, low, high, color=style["color"], alpha=0.18, lw=0, zorder=2)
    for curve in group:  # a run that goes beyond the others is drawn alone, faintly
        if not len(grid) or np.sum((curve.x < grid[0]) | (curve.x > grid[-1])) > 1:
            axes.plot(curve.x, curve.y, lw=0.6, alpha=0.4, marker=".", ms=2, **style)


def _with_run_count(label: str, curves: Sequence[Curve]) -> str:
    """A label with the number of its runs on a task, as in "td3 (5 runs)"."""
    counts = Counter(curve.task for curve in curves if curve.label == label).values()
    if max(counts) == 1:
        return label
    if min(counts) == max(counts):
        return f"{label} ({max(counts)} runs)"
    return f"{label} ({min(counts)}\N{EN DASH}{max(counts)} runs)"

"""The figures of a `Map`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.figure import Figure
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.diagnostics.colours import shading
from ecmem.diagnostics.columns import SIGNED, TITLES
from ecmem.diagnostics.figures import COLOURS, new_figure

Chart = Any  # a `Map`, whose module imports this one

_OUTLINE = [patheffects.withStroke(linewidth=2.4, foreground="white")]
_SHOWN_STEPS = 200  # along a trajectory, where rewards come often enough


def one(chart: Chart, color: Any, lines: Sequence[ndarray], scale: str) -> Figure:
    with new_figure(5.2, 5.2) as figure:
        axes = figure.add_subplot()
        _colour_bar(figure, [axes], *_dots(axes, chart, color, scale, 0.45 if lines else 1))
        _lines(axes, chart, lines, ["0.1"] if len(lines) == 1 else COLOURS)
        axes.set_title(f"{chart.title}, {len(chart.ids):,} steps\n{_quality(chart)}")
    return figure


def overview(chart: Chart, lines: Sequence[ndarray]) -> Figure:
    with new_figure(9.6, 4.0) as figure:
        *coloured, last = figure.subplots(1, 3)
        for axes, color in zip(coloured, (None, "age"), strict=True):
            _colour_bar(figure, [axes], *_dots(axes, chart, color))
        _dots(last, chart, np.full(len(chart.ids), np.nan))
        _lines(last, chart, lines, COLOURS)
        title = f"{chart.title}, {len(chart.ids):,} steps; {_quality(chart)}"
        figure.suptitle(title, fontsize=10, color="0.3")
    return figure


def side_by_side(charts: Sequence[Chart], color: Any, titles: Sequence[str] = ()) -> Figure:
    side = min(3.8, 11 / len(charts))
    with new_figure(side * len(charts), side + 1.1) as figure:
        panels = list(figure.subplots(1, len(charts), squeeze=False)[0])
        for index, (axes, chart) in enumerate(zip(panels, charts, strict=True)):
            drawn = _dots(axes, chart, color, size=(side / 3.8) ** 2)
            below = _quality(chart, with_trust=not titles)
            axes.set_title(f"{titles[index] if titles else chart.title}\n{below}", fontsize=9)
        _colour_bar(figure, panels, *drawn)
    return figure


def lift(chart: Chart, trajectory: int | None) -> Figure:
    columns = chart.memory_columns
    owners = columns["trajectory"]
    number = max(owners.max() - 1, 1) if trajectory is None else trajectory  # the last is open
    if not len(rows := np.flatnonzero(owners == number)):
        raise InputError(f"there is no trajectory {number}; they run from 1 to {owners.max()}")
    if np.count_nonzero(columns["reward"][rows[:_SHOWN_STEPS]]) > 3:
        rows = rows[:_SHOWN_STEPS]
    time, paid = columns["time"][rows], columns["reward"][rows]
    with new_figure(9.2, 4.2) as figure:
        left, right = np.ravel(figure.subfigures(1, 2, width_ratios=(1, 1.25), squeeze=False))
        axes = left.add_subplot()
        _colour_bar(left, [axes], *_dots(axes, chart, "lift"))
        axes.set_title(chart.title)
        rewards, credit, lifts = right.subplots(3, sharex=True)
        rewards.vlines(time, 0, paid, COLOURS[1], lw=1.2)
        rewards.set(ylabel="Reward, as paid", title=f"Along trajectory {number}")
        credit.plot(time, columns.get("credit", columns["reward"])[rows], color=COLOURS[0], lw=1.2)
        credit.set_ylabel("Credit")
        lifts.fill_between(time, columns["lift"][rows], color=COLOURS[2], lw=0)
        lifts.set(ylabel="Lift", xlabel="Step")
        for each in (rewards, credit, lifts):
            each.grid(True, axis="y")
        right.align_ylabels()
    return figure


def errors(chart: Chart) -> Figure:
    truth, values = chart.columns["return"], chart.columns["value"]
    with new_figure(8.4, 4.2) as figure:
        left, right = np.ravel(figure.subfigures(1, 2, squeeze=False))
        axes, scatter = left.add_subplot(), right.add_subplot()
        _colour_bar(left, [axes], *_dots(axes, chart, "error"))
        axes.set_title(chart.title)
        shades, palette, ticks, _ = shading(chart.columns["age"])
        layer = scatter.scatter(truth, values, c=shades, cmap=palette, **_dot_style(chart, 0.7))
        scatter.axline((np.nanmean(truth),) * 2, slope=1, color="0.2", lw=0.8, ls="--")
        scatter.set(xlabel="True return, of the policy that took the step", ylabel=TITLES["value"])
        scatter.set_title(f"Mean error {np.nanmean(values - truth):+.3g}")
        _colour_bar(right, [scatter], layer, ticks, TITLES["age"])
    return figure


def _dots(
    axes: Any, chart: Chart, color: Any, scale: str = "auto", alpha: float = 1, size: float = 1
) -> tuple[Any, Any, str]:
    """The layer, its ticks and its title. Steps with no value are grey."""
    name, values = chart.column(color)
    shades, palette, ticks, _ = found = shading(values, name in SIGNED, scale)
    order = np.random.default_rng(0).permutation(len(shades))  # or the newest would cover the rest
    layer = axes.scatter(
        *chart.coordinates[order].T,
        c=shades[order],
        cmap=palette.with_extremes(bad="0.88"),
        plotnonfinite=True,
        alpha=alpha if alpha < 1 else None,
        **_dot_style(chart, size),
    )
    axes.set_aspect("equal", adjustable="datalim")
    axes.set_axis_off()
    return layer, ticks, found.titled(TITLES.get(name, name))


def _dot_style(chart: Chart, size: float) -> dict[str, Any]:
    area = size * np.clip(20_000 / len(chart.ids), 1, 40)
    return {"s": area, "vmin": 0, "vmax": 1, "linewidths": 0, "rasterized": True}


def _colour_bar(figure: Any, panels: list[Any], layer: Any, ticks: Any, title: str) -> None:
    shrink = 0.85 if len(panels) == 1 else 1 / len(panels) ** 0.7
    bar = figure.colorbar(layer, ax=panels, location="bottom", shrink=shrink, aspect=30, pad=0.02)
    bar.set_ticks([place for place, _ in ticks], labels=[label for _, label in ticks])
    bar.set_label(title)
    bar.solids.set_alpha(1)


def _lines(axes: Any, chart: Chart, lines: Sequence[ndarray], colours: Sequence[str]) -> None:
    """Each begins at a ring. Where the map has torn it, it is drawn faintly."""
    far = 0.12 * np.ptp(chart.coordinates, axis=0).max()
    for index, rows in enumerate(lines):
        points, colour = chart.coordinates[rows], colours[index % len(colours)]
        moves = np.diff(points, axis=0)
        lengths = np.linalg.norm(moves, axis=1)
        unbroken = np.insert(points, np.flatnonzero(lengths > far) + 1, np.nan, axis=0)
        axes.plot(*points.T, color=colour, lw=0.5, alpha=0.3)
        label = f"{chart.columns['trajectory'][rows[0]]:,}"
        axes.plot(*unbroken.T, color=colour, lw=1.2, path_effects=_OUTLINE, label=label)
        axes.plot(*points[0], "o", mfc="white", mec=colour, ms=5, zorder=4)
        shown = np.flatnonzero((lengths > 0) & (lengths <= far))
        for at in shown[len(shown) // 8 :: max(len(shown) // 4, 1)]:
            arrow = {"arrowstyle": "-|>", "color": colour, "lw": 0, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", points[at + 1], points[at], arrowprops=arrow | {"mutation_scale": 11})
    if lines:
        options = {"ncols": 6, "handlelength": 1, "columnspacing": 0.8, "handletextpad": 0.4}
        axes.legend(title="Trajectory", loc="upper center", bbox_to_anchor=(0.5, 0), **options)


def _quality(chart: Chart, with_trust: bool = True) -> str:
    trust, explained = chart.quality["trustworthiness"], chart.quality["return_r2"]
    parts = [f"trustworthiness {trust:.2f}"] * bool(with_trust and np.isfinite(trust))
    return ", ".join(parts + [f"return R² {explained:.2f}"] * bool(np.isfinite(explained)))

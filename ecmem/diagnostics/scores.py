"""One number for each run, and figures that compare agents by those numbers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from numpy import ndarray
from scipy.integrate import trapezoid

from ecmem.core.errors import InputError, hint
from ecmem.diagnostics.curves import Curve, line_styles
from ecmem.diagnostics.figures import new_figure
from ecmem.diagnostics.statistics import interquartile_mean, profile

SUMMARIES = {"final": "Final", "best": "Best", "auc": "Mean over training of"}

ByTask = dict[str, dict[str, list[float]]]  # for each task and label, the runs' scores


def score(curve: Curve, summary: str) -> float:
    """The last value, the greatest, or the area under the curve over its span."""
    if summary not in SUMMARIES:
        raise InputError(f"summary cannot be {summary!r}; {hint(summary, SUMMARIES)}")
    if not len(curve.y):
        return np.nan
    if summary == "auc" and np.ptp(curve.x):
        return float(trapezoid(curve.y, curve.x) / np.ptp(curve.x))
    return float(curve.y.max() if summary == "best" else curve.y[-1])


def scores_by_task(curves: Sequence[Curve], summary: str) -> ByTask:
    scores: ByTask = defaultdict(lambda: defaultdict(list))
    for curve in curves:
        scores[curve.task][curve.label].append(score(curve, summary))
    return scores


def normalised(by_label: Mapping[str, list[float]], span: Sequence[float]) -> dict[str, ndarray]:
    """The two ends of `span` become 0 and 1. Without it, the worst and the best run do."""
    everyone = np.concatenate(list(by_label.values()))
    zero, one = span or (everyone.min(), everyone.max())
    return {label: (np.array(x) - zero) / ((one - zero) or 1.0) for label, x in by_label.items()}


def draw_scores(curves: Sequence[Curve], summary: str, name: str) -> Figure:
    """A panel for each task: every run's score, and each agent's IQM with its 95% interval."""
    scores, styles = scores_by_task(curves, summary), line_styles(curves)
    columns, places = min(len(scores), 3), {label: -row for row, label in enumerate(styles)}
    rows = -(-len(scores) // columns)
    with new_figure(1.2 + 2.9 * columns, rows * (0.9 + 0.3 * len(styles))) as figure:
        for index, (task, by_label) in enumerate(scores.items()):
            axes = figure.add_subplot(rows, columns, index + 1)
            axes.use_sticky_edges = False
            for label, runs in by_label.items():
                value, low, high = interquartile_mean([np.array(runs)])
                colour, place = styles[label]["color"], places[label]
                axes.barh(place, high - low, 0.55, low, color=colour, alpha=0.3, lw=0)
                axes.vlines(value, place - 0.28, place + 0.28, colour, lw=2)
                axes.plot(runs, [place] * len(runs), "o", color=colour, ms=2.5)
            labels = list(places) if index % columns == 0 else []
            axes.set_yticks(list(places.values()), labels)
            axes.set(title=task, ylim=(0.4 - len(places), 0.6))
            axes.set_xlabel(f"{SUMMARIES[summary]} {name[0].lower()}{name[1:]}")
            axes.grid(True, axis="x")
    return figure


def draw_profiles(curves: Sequence[Curve], summary: str) -> Figure:
    """For each score, the share of an agent's runs that beat it (Agarwal et al., 2021)."""
    spans = {curve.task: curve.score_range for curve in curves}
    tasks = [normalised(x, spans[task]) for task, x in scores_by_task(curves, summary).items()]
    everyone = np.concatenate([runs for task in tasks for runs in task.values()])
    levels = np.linspace(min(everyone.min(), 0), max(everyone.max(), 1) * 1.02, 200)
    with new_figure(4.8, 3.3) as figure:
        axes = figure.add_subplot()
        for label, style in line_styles(curves).items():
            ran = sum(
                label in task for task in tasks
            )  # a task that it did not run is above no level
            share, low, high = profile([x.get(label, np.array([-np.inf])) for x in tasks], levels)
            partly = f" ({ran} of {len(tasks)} tasks)" * (ran < len(tasks))
            axes.plot(levels, share, lw=1.6, label=f" {label}{partly}", **style)
            axes.fill_between(levels, low, high, color=style["color"], alpha=0.18, lw=0)
        axes.set(xlabel="Normalised score τ", ylabel="Share of runs above τ", ylim=(-0.02, 1.02))
        axes.grid(True)
        axes.legend()
    return figure

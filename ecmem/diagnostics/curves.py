"""Learning curves as arrays: each run's own, and their mean over seeds."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.diagnostics.finding import FoundRun, Runs, find_all
from ecmem.diagnostics.labels import distinct_names
from ecmem.diagnostics.statistics import with_interval
from ecmem.runs.progress import (
    as_rows,
    column_named,
    find_column,
    interval_of,
    is_success,
    with_failures,
)


class Axis(NamedTuple):
    column: str  # of progress.csv
    title: str
    divisor: int = 1


AXES = {
    "steps": Axis("step", "Environment steps"),
    "episodes": Axis("episodes", "Episodes"),
    "updates": Axis("updates", "Updates"),
    "minutes": Axis("seconds", "Minutes", divisor=60),
}
_OF_AN_INTERVAL = ("eval_return_std", "eval_low", "eval_high")


class Curve(NamedTuple):
    """One run's values at its T evaluations."""

    task: str
    label: str
    x: ndarray  # [T]
    y: ndarray  # [T]
    data_return: float | None = None  # the mean return in the data that it learnt from
    offline: bool = False  # whether it learnt from data alone, so that a step is an update
    score_range: tuple[float, ...] = ()  # the values that count as 0 and 1
    interval: ndarray | None = None  # [T, 2], the ends of each return's own 95% interval
    random_return: float | None = None  # what a random policy earns


def read_curves(runs: Runs, x: str = "steps", y: str = "eval_return") -> list[Curve]:
    """A curve for each `Run`, and for each run in or below those folders."""
    return curves_of(find_all(runs), x, y)


def curves_of(runs: list[FoundRun], x: str = "steps", y: str = "eval_return") -> list[Curve]:
    """The column `y` against the axis `x`, for each run that has a value of it."""
    names = distinct_names([run.task for run in runs], [run.config for run in runs])
    all_columns = [name for run in runs for name in run.columns]
    in_any_run = column_named(y, all_columns, runs[0].where)
    curves = []
    for run, (task, label) in zip(runs, names, strict=True):
        column = find_column(y, run.columns)
        if not column and is_success(in_any_run):  # a run that never succeeded may lack it
            column = in_any_run
        curve = _read_curve(run, task, label, x, column) if column else None
        if curve and len(curve.x):
            curves.append(curve)
        else:
            logging.getLogger("ecmem").warning("%s has no %s yet", run.where, y)
    if not curves:
        raise InputError(f"there is no {y} to plot; wait for a first evaluation")
    return curves


def curve_of(
    task: str,
    label: str,
    config: Mapping[str, Any],
    columns: Mapping[str, ndarray],
    x: str = "steps",
    y: str = "eval_return",
) -> Curve:
    """One run's curve, from its config.json and the columns of its progress.csv."""
    axis = AXES[x]
    columns = with_failures(columns, y)
    known = np.isfinite(columns[axis.column]) & np.isfinite(columns[y])
    data_return = None
    if y.endswith("_return") and "data_return" in columns and known.any():
        data_return = float(columns["data_return"][-1])
    return Curve(
        task,
        label,
        x=columns[axis.column][known] / axis.divisor,
        y=columns[y][known],
        data_return=data_return,
        offline=config.get("offline_steps", 0) is None or config.get("held_out") is not None,
        interval=_intervals(columns, known, config) if y == "eval_return" else None,
    )


def band(curves: Sequence[Curve]) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Over the span that all cover: x, the mean, and the ends of its 95% bootstrap interval."""
    start = max(curve.x[0] for curve in curves)
    end = min(curve.x[-1] for curve in curves)
    grid = np.unique(np.concatenate([curve.x for curve in curves]))
    grid = grid[(grid >= start) & (grid <= end)]
    values = np.array([np.interp(grid, curve.x, curve.y) for curve in curves])  # [runs, grid]
    mean, low, high = with_interval(lambda runs: runs.mean(axis=-1), [values.T], resamples=2000)
    return grid, mean, low, high


def _intervals(
    columns: Mapping[str, ndarray], known: ndarray, config: Mapping[str, Any]
) -> ndarray:
    """The ends [T, 2] of the interval of each `known` return; NaN where it has none."""
    names = [name for name in ("eval_return", *_OF_AN_INTERVAL) if name in columns]
    rows = as_rows({name: columns[name][known] for name in names})
    episodes = config.get("eval_episodes", 0)
    ends = [interval_of(row, episodes) or (np.nan, np.nan) for row in rows]
    return np.reshape(ends, (-1, 2))


def _read_curve(run: FoundRun, task: str, label: str, x: str, column: str) -> Curve:
    wanted = {AXES[x].column, column, "data_return"}
    if is_success(column):
        wanted.add("eval_return")  # which shows the evaluations that had no success
    if column == "eval_return":
        wanted.update(_OF_AN_INTERVAL)
    table = run.read([name for name in wanted if find_column(name, run.columns)])
    curve = curve_of(task, label, run.config, table, x, column)
    if column == "eval_return":
        return curve._replace(score_range=run.score_range)
    return curve

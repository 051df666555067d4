"""Learning curves: a panel for each task, a colour for each label, a band over seeds."""

import logging
import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.core.files import as_path
from ecmem.diagnostics.figures import COLOURS, new_figure
from ecmem.diagnostics.statistics import with_interval
from ecmem.runs.config import INCIDENTAL, task_name
from ecmem.runs.folder import RunFolder
from ecmem.runs.progress import (
    column_named,
    columns_of,
    find_column,
    is_success,
    read_progress,
    with_failures,
)
from ecmem.runs.results import RUNS, read_results
from ecmem.runs.run import Run

# The column, its unit and its title.
AXES = {
    "steps": ("step", 1, "Environment steps"),
    "episodes": ("episodes", 1, "Episodes"),
    "updates": ("updates", 1, "Updates"),
    "minutes": ("seconds", 60, "Minutes"),
}
_Y_TITLES = {
    "eval_return": "Evaluation return",
    "eval_value_bias": "Value \N{MINUS SIGN} true return",
    "eval_value_error": "|Value \N{MINUS SIGN} true return|",
}
_IGNORED = {*INCIDENTAL, "seed", "env", "env_kwargs", "reward_delay", "format_version"}
_OF_THE_TASK = {"wrappers", "data", "expert", "eval_env", "eval_env_kwargs"}
_DASHES = ("-", "--", ":", "-.")
_DATA_LINE: dict[str, Any] = {"color": "0.35", "ls": "--", "lw": 1}


class Curve(NamedTuple):
    task: str
    label: str
    x: ndarray
    y: ndarray
    data_return: float | None = None
    offline: bool = False
    score_range: tuple[float, ...] = ()


class Found(NamedTuple):
    """A run, before it is known by what it differs from the others in."""

    where: object
    task: str
    config: dict[str, Any]
    columns: list[str]
    read: Callable[[list[str]], dict[str, ndarray]]
    score_range: tuple[float, ...] = ()


def read_curves(runs: Any, x: str = "steps", y: str = "eval_return") -> list[Curve]:
    """A curve for each `Run`, and for each run in or below those folders."""
    return curves_of(find_all(runs), x, y)


def curves_of(found: list[Found], x: str = "steps", y: str = "eval_return") -> list[Curve]:
    names = _apart([each.task for each in found], [each.config for each in found])
    anywhere = column_named(y, [name for each in found for name in each.columns], found[0].where)
    curves = []
    for each, task, label in zip(found, *names, strict=True):
        if column := find_column(y, each.columns) or (is_success(anywhere) and anywhere):
            wanted = {AXES[x][0], column, "data_return", *["eval_return"] * is_success(column)}
            table = each.read([name for name in wanted if find_column(name, each.columns)])
            curve = curve_of(task, label, each.config, table, x, column)
        if column and len(curve.x):
            curves.append(curve._replace(score_range=each.score_range * (column == "eval_return")))
        else:
            logging.getLogger("ecmem").warning("%s has no %s yet", each.where, y)
    if not curves:
        raise InputError(f"there is no {y} to plot; wait for a first evaluation")
    return curves


def find_all(runs: Any) -> list[Found]:
    found: dict[object, Found] = {}
    for entry in as_list(runs):
        if isinstance(entry, Run):
            names = list(dict.fromkeys(name for row in entry.progress for name in row))
            table = {k: np.array([row.get(k, np.nan) for row in entry.progress]) for k in names}
            task = _task(entry.config.get("env") or "environment", entry.config)
            found[id(entry)] = Found(entry, task, entry.config, names, partial(_picked, table))
            continue
        path = as_path(entry)
        grids = {file.parent.resolve(): read_results(file.parent) for file in path.rglob(RUNS)}
        tasks = {}  # an experiment's own names for them, by their folders
        for out, results in grids.items():
            for name, (config, curve, task, span) in results.items():
                tasks[(out / name).parents[1]] = task, span
                read = partial(_picked, curve)
                found[out / name] = Found(out / name, task, config, list(curve), read, span)
        for folder in map(RunFolder, find_runs([path], needed=not grids)):
            config, file = folder.read_config(), folder.progress
            name = config.get("env") or folder.read_provenance().get("env", "environment")
            task, span = tasks.get(folder.path.parent.parent, (_task(name, config), ()))
            read = partial(read_progress, file)
            found[folder.path] = Found(file, task, config, columns_of(file), read, span)
    if not found:
        raise InputError("there are no runs to draw; name run folders, or a folder of them")
    return list(found.values())


def as_list(runs: Any) -> list[Any]:
    return [runs] if isinstance(runs, str | os.PathLike | Run) else list(runs)


def _picked(table: dict[str, ndarray], names: list[str]) -> dict[str, ndarray]:
    return {name: table[name] for name in names}


def curve_of(
    task: str,
    label: str,
    config: Mapping[str, Any],
    columns: Mapping[str, ndarray],
    x: str = "steps",
    y: str = "eval_return",
) -> Curve:
    """One run's, from the columns of its progress.csv."""
    column, unit, _ = AXES[x]
    columns = with_failures(columns, y)
    known = np.isfinite(columns[column]) & np.isfinite(columns[y])
    with_data = y.endswith("_return") and "data_return" in columns and known.any()
    level = float(columns["data_return"][-1]) if with_data else None
    offline = config.get("offline_steps", 0) is None
    return Curve(task, label, columns[column][known] / unit, columns[y][known], level, offline)


def band(curves: Sequence[Curve]) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """Over the span that all cover: x, the mean, and the ends of its 95% bootstrap interval."""
    grid = np.unique(np.concatenate([curve.x for curve in curves]))
    grid = grid[(grid >= max(c.x[0] for c in curves)) & (grid <= min(c.x[-1] for c in curves))]
    values = np.array([np.interp(grid, curve.x, curve.y) for curve in curves])
    return grid, *with_interval(lambda runs: runs.mean(axis=-1), [values.T], 2000)


def line_styles(curves: Sequence[Curve]) -> dict[str, Any]:
    return {
        label: {"color": COLOURS[i % len(COLOURS)], "ls": _DASHES[i // len(COLOURS) % len(_DASHES)]}
        for i, label in enumerate(dict.fromkeys(curve.label for curve in curves))
    }


def title_of(column: str) -> str:
    return "Success rate" if column.endswith("success") else _Y_TITLES.get(column, column)


def draw_curves(
    curves: Sequence[Curve], x: str = "steps", y: str = "eval_return", columns: int = 3
) -> Figure:
    tasks, styles = list(dict.fromkeys(curve.task for curve in curves)), line_styles(curves)
    columns = min(columns, len(tasks))
    rows, width = math.ceil(len(tasks) / columns), max(3.3 * columns, 4.6)
    seeds: dict[str, set[int]] = {label: set() for label in styles}
    longest, with_data = max(map(len, styles)), any(c.data_return is not None for c in curves)
    across = max(1, min(len(styles) + with_data, int(width / (1.2 + 0.07 * longest))))
    with new_figure(width, 2.6 * rows + 0.4 + 0.2 * math.ceil(len(styles) / across)) as figure:
        for index, task in enumerate(tasks):
            axes = figure.add_subplot(rows, columns, index + 1)
            for label, style in styles.items():
                if group := [c for c in curves if (c.task, c.label) == (task, label)]:
                    _draw_group(axes, group, style)
                    seeds[label].add(len(group))
            here = [curve for curve in curves if curve.task == task]
            for level in {c.data_return for c in here if c.data_return is not None}:
                axes.axhline(level, **_DATA_LINE)
            offline = x == "steps" and all(curve.offline for curve in here)
            axes.set_title(fill(task, 34, replace_whitespace=False))
            axes.set(xlabel=AXES["updates" if offline else x][2])
            if index % columns == 0:
                axes.set_ylabel(title_of(y))
            axes.xaxis.set_major_locator(
                MaxNLocator(6, steps=[1, 2, 5, 10], integer=x != "minutes")
            )
            if x != "minutes":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
            axes.grid(True)
        figure.legend(
            [Line2D([], [], **style) for style in [*styles.values(), *[_DATA_LINE] * with_data]],
            [_legend(*pair) for pair in seeds.items()] + ["the data's return"] * with_data,
            loc="outside lower center",
            ncols=across,
        )
    return figure


def _draw_group(axes: Any, group: Sequence[Curve], style: dict[str, Any]) -> None:
    grid, mean, low, high = band(group)
    axes.plot(grid, mean, lw=1.6, marker="o" if len(grid) == 1 else "", zorder=3, **style)
    axes.fill_between(grid, low, high, color=style["color"], alpha=0.18, lw=0, zorder=2)
    for curve in group:  # a run that goes beyond the others is drawn alone, faintly
        if not len(grid) or np.sum((curve.x < grid[0]) | (curve.x > grid[-1])) > 1:
            axes.plot(curve.x, curve.y, lw=0.6, alpha=0.4, marker=".", ms=2, **style)


def _legend(label: str, counts: set[int]) -> str:
    runs = "\N{EN DASH}".join(map(str, sorted({min(counts), max(counts)})))
    return label if runs == "1" else f"{label} ({runs} runs)"


def find_runs(paths: Sequence[Path], needed: bool = True) -> list[Path]:
    runs = []
    for path in paths:
        if (
            not (found := sorted(file.parent.resolve() for file in path.rglob("progress.csv")))
            and needed
        ):
            fault = "holds no progress.csv" if path.exists() else "does not exist"
            raise InputError(f"{path} {fault}; name run folders, or a folder of them")
        runs += found
    return list(dict.fromkeys(runs))


def _task(name: str, config: dict[str, Any]) -> str:
    arguments = [f"{key}={value}" for key, value in (config.get("env_kwargs") or {}).items()]
    return task_name(" ".join([str(name), *arguments]), config.get("reward_delay", 0))


def _labels(configs: Sequence[dict[str, Any]]) -> list[str]:
    """A run without a label goes by its agent, and the settings that set it apart from its like."""
    unlabelled = [config for config in configs if not config.get("label")]
    varying = {
        agent: _varying([config for config in unlabelled if config.get("agent") == agent])
        for agent in {config.get("agent") for config in unlabelled}
    }
    return [
        str(config.get("label") or _with(str(agent), config, varying[agent]))
        for config in configs
        for agent in [config.get("agent")]
    ]


def _apart(tasks: list[str], configs: Sequence[dict[str, Any]]) -> tuple[list[str], list[str]]:
    """Each run's task and label, such that runs which share both differ in their seeds alone."""
    labels = _labels(configs)
    groups: dict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for task, label, config in zip(tasks, labels, configs, strict=True):
        groups[task, label].append(config)
    varying = {key: _varying(group) for key, group in groups.items()}
    of_task: dict[str, set[str]] = defaultdict(set)
    for (task, _), keys in varying.items():
        of_task[task] |= keys & _OF_THE_TASK
    return (
        [_with(task, config, of_task[task]) for task, config in zip(tasks, configs, strict=True)],
        [
            _with(label, config, varying[task, label] - _OF_THE_TASK)
            for task, label, config in zip(tasks, labels, configs, strict=True)
        ],
    )


def _varying(configs: Sequence[dict[str, Any]]) -> set[str]:
    pairs = {(key, repr(value)) for config in configs for key, value in config.items()}
    return {key for key, count in Counter(key for key, _ in pairs).items() if count > 1} - _IGNORED


def _with(name: str, config: dict[str, Any], keys: set[str]) -> str:
    return " ".join([name, *(f"{key}={value}" for key, value in config.items() if key in keys)])

"""One self-contained HTML page about runs and their memories."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from numpy import ndarray

from ecmem.core.errors import whole_number
from ecmem.core.files import PathLike, as_path, write_text
from ecmem.diagnostics.credit_page import credit_data, html_path
from ecmem.diagnostics.curve_figures import draw_curves
from ecmem.diagnostics.curves import Curve, curves_of
from ecmem.diagnostics.explorer import page_data, render
from ecmem.diagnostics.figures import COLOURS, data_url, new_figure
from ecmem.diagnostics.finding import FoundRun, Runs, as_list, find_all, find_folders
from ecmem.diagnostics.maps import embed, run_or_memory
from ecmem.diagnostics.report import symptoms
from ecmem.memory.episodic import EpisodicMemory
from ecmem.runs.folder import RunFolder
from ecmem.runs.progress import Row, interval_of, rows_in
from ecmem.runs.run import Run

_HISTOGRAMS = {"reach": "Rewards ahead that a target reaches", "priority": "Priority"}


def report(runs: Runs, out: PathLike, *, rows: int = 2000, trust: bool = False) -> Path:
    """Write one HTML page that opens offline: curves, and for each run the explorer of its memory.

    Args:
        runs: a `Run`, a run folder or a folder of them; or a list of those.
        out: the .html file to write. Its path is returned.
        rows: how many steps are on each map.
        trust: whether a run's config may name code that you have not run before. Without it, the
            map of such a run has no critic.
    """
    file = html_path(out)
    rows = whole_number("rows", rows)
    given = as_list(runs)
    found = find_all(given)
    returns = _curves(found, "eval_return")
    biases = _curves(found, "eval_value_bias")

    paths = [as_path(entry) for entry in given if not isinstance(entry, Run)]
    sections = [_section_of_run(entry, rows) for entry in given if isinstance(entry, Run)]
    for folder in find_folders(paths, needed=False):
        sections.append(_section_of_folder(folder, rows, trust))
    configs = [section["config"] for section in sections]
    for number, section in enumerate(sections, start=1):
        section["differs"] = _differences(section["config"], configs)
        if len(sections) > 1:
            section["title"] = f"{number}. {section['title']}"

    images = {}
    for name, curves in (("return", returns), ("value_bias", biases)):
        images[name] = data_url(draw_curves(curves, y=f"eval_{name}")) if curves else None
    groups = {(curve.task, curve.label) for curve in returns}
    averaged = len(groups) < len(returns)
    write_text(file, render("report.html", images=images, averaged=averaged, runs=sections))
    return file


def _curves(runs: list[FoundRun], column: str) -> list[Curve]:
    """The curves of those runs that have a value in that column."""
    having = [run for run in runs if column in run.columns]
    having = [run for run in having if np.isfinite(run.read([column])[column]).any()]
    return curves_of(having, y=column) if having else []


def _section_of_run(run: Run, rows: int) -> dict[str, Any]:
    section = _heading(run.config, run.progress, run.folder, unnamed_env="its environment")
    _add_memory(section, run, rows)
    return section


def _section_of_folder(path: Path, rows: int, trust: bool) -> dict[str, Any]:
    folder = RunFolder(path)
    config = folder.read_config()
    env = folder.read_provenance().get("env", "")
    progress = rows_in(folder.progress) if folder.progress.exists() else []
    section = _heading(config, progress, path, unnamed_env=env)
    if folder.memory.exists():
        _add_memory(section, run_or_memory(path, trust), rows)
    return section


def _heading(
    config: dict[str, Any], progress: Sequence[Row], folder: Path | None, unnamed_env: str
) -> dict[str, Any]:
    """What report.html shows of any run, even one with no stored steps."""
    name = config.get("label") or config.get("agent")
    env = config.get("env") or unnamed_env
    if config.get("held_out") is not None:
        env = "data alone"
    title = f"{name} on {env}, seed {config.get('seed')}"
    if folder:
        title += f" ({folder.name})"
    last = progress[-1] if progress else {}
    return {
        "title": title,
        "steps": f"{last.get('step', 0):,}",
        "score": _score(last, config.get("eval_episodes", 0)),
        "config": config,
        "symptoms": list(symptoms.of_curve(progress, config)),
        "summary": None,
    }


def _add_memory(section: dict[str, Any], source: Run | EpisodicMemory, rows: int) -> None:
    """Add to a run's section what report.html shows of its stored steps, if it has any."""
    memory = source.memory if isinstance(source, Run) else source
    if not len(memory):
        return
    chart = embed(source, rows=rows)
    section["summary"] = memory.summary()
    section["map"] = page_data(chart, frames=100)
    section["credit"] = credit_data(source.explain(), pictures=2)
    if isinstance(source, Run) and source.options.held_out is not None:
        section["credit"]["findings"] = source.findings()
    section["symptoms"] += symptoms.of_values(chart)

    panels = {}
    for name, title in _HISTOGRAMS.items():
        values = chart.memory_columns.get(name)
        if values is not None and np.ptp(values) > 1e-3 * values.max():
            panels[title] = values
    section["histograms"] = data_url(_draw_histograms(panels)) if panels else None


def _differences(config: dict[str, Any], all_configs: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings in `config` that another run has too, with another value."""
    return {
        name: value
        for name, value in config.items()
        if name != "label" and any(other.get(name, value) != value for other in all_configs)
    }


def _score(row: Row, episodes: int) -> str:
    """An evaluation's mean return, with its interval if it has one."""
    if "eval_return" not in row:
        return "none"
    text = f"{row['eval_return']:.4g}"
    interval = interval_of(row, episodes)
    if interval:
        low, high = interval
        text += f" [{low:.4g}, {high:.4g}]"
    return text


def _draw_histograms(panels: dict[str, ndarray]) -> Figure:
    """A histogram of positive values under each title, on a logarithmic axis."""
    with new_figure(3.75 * len(panels), 2.3) as figure:
        all_axes = figure.subplots(1, len(panels), squeeze=False).flat
        for axes, (title, values) in zip(all_axes, panels.items(), strict=True):
            axes.set(xlabel=title, ylabel="Steps")
            axes.hist(values, np.geomspace(values.min(), values.max(), 40), color=COLOURS[0])
            axes.set_xscale("log")
            narrow = values.max() < 300 * values.min()
            axes.xaxis.set_major_locator(mpl.ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
    return figure

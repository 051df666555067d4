"""One self-contained HTML page about runs and their memories."""

import base64
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import matplotlib as mpl
import numpy as np
from numpy import ndarray

from ecmem.diagnostics.curves import draw_curves, find_runs, read_curves
from ecmem.diagnostics.embedding import map_memory
from ecmem.diagnostics.figures import COLOURS, Destination, figure_at
from ecmem.errors import InputError
from ecmem.files import write_text
from ecmem.memory.summary import summarize
from ecmem.training.api import load_run
from ecmem.training.folder import RunFolder
from ecmem.training.progress import has_column, read_progress
from ecmem.training.run import Run


def write_report(paths: Sequence[Path], out: Path, rows: int) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {out}; end its name in .html")
    folders = find_runs(paths)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("ecmem.diagnostics", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    page = templates.get_template("report.html").render(
        returns=_curves(folders, "eval_return"),
        bias=_curves(folders, "eval_value_bias"),
        runs=[_section(RunFolder(folder), rows) for folder in folders],
        palette=[mpl.colors.to_hex(mpl.colormaps["viridis"](x)) for x in np.linspace(0, 1, 32)],
    )
    write_text(out, page)


def _curves(folders: Sequence[Path], column: str) -> str | None:
    def has_values(folder: Path) -> Any:
        path = RunFolder(folder).progress
        return has_column(path, column) and np.isfinite(read_progress(path, [column])[column]).any()

    if not (having := list(filter(has_values, folders))):
        return None
    return _image(lambda file: draw_curves(read_curves(having, y=column), file, y=column))


def _section(folder: RunFolder, rows: int) -> dict[str, Any]:
    config = folder.read_config()
    env = config.get("env") or folder.read_provenance().get("env")
    title = f"{config.get('label') or config.get('agent')} on {env}, seed {config.get('seed')}"
    section = {"title": title, "config": config, "summary": None}
    if folder.memory.exists() and len((run := load_run(folder.path)).memory):
        section |= {"summary": summarize(run.memory)} | _memory_views(run, rows)
    return section


def _memory_views(run: Run, rows: int) -> dict[str, Any]:
    agent, memory = run.agent, run.memory
    agent.sweep()
    ids, reach = memory.ids(), agent.reach()
    drawn, priorities = map_memory(memory, agent.embed, rows), memory.priorities(ids)
    steps, at = drawn.steps, drawn.steps["id"] - ids[0]
    columns = {
        "target": steps["target"].reshape(len(at), -1).mean(axis=1),
        "critic value": agent.values(steps),
        "Monte Carlo return": steps["mc_return"],
        "reward": steps["reward"],
        "reach": None if reach is None else reach[at],
        "priority": priorities[at],
        "age": drawn.age,
    }
    points = drawn.points - drawn.points.min(axis=0)
    return {
        "histograms": _image(lambda file: _draw_histograms(reach, priorities, file)),
        "map_of": drawn.of,
        "map": {
            "points": (points / (points.max() or 1)).astype(float).round(4).tolist(),
            "ids": steps["id"].tolist(),
            "trajectories": (drawn.trajectory + 1).tolist(),
            "columns": [
                [name, values.tolist() if name == "age" else [float(f"{x:.5g}") for x in values]]
                for name, values in columns.items()
                if values is not None and np.isfinite(values).all()
            ],
        },
    }


def _draw_histograms(reach: ndarray | None, priorities: ndarray, file: Destination) -> None:
    panels = {"Rewards ahead that a target reaches": reach, "Priority": priorities}
    with figure_at(file, 7.5, 2.3) as figure:
        for axes, (title, values) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            axes.set(xlabel=title, ylabel="Steps")
            if values is None or np.ptp(values) < 1e-3 * values.max():
                text = "This agent has none" if values is None else f"All are {values[0]:.3g}"
                axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes)
                axes.set(xticks=[], yticks=[])
                continue
            axes.hist(values, np.geomspace(values.min(), values.max(), 40), color=COLOURS[0])
            axes.set_xscale("log")
            narrow = values.max() < 300 * values.min()
            axes.xaxis.set_major_locator(mpl.ticker.LogLocator(subs=(1, 2, 5) if narrow else (1,)))
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")


def _image(draw: Callable[[Destination], None]) -> str:
    draw(buffer := io.BytesIO())
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()

"""`ecmem.plot`: curves, scores or performance profiles of runs."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from ecmem.core.errors import InputError, hint
from ecmem.core.files import PathLike, as_path
from ecmem.diagnostics.curves import AXES, draw_curves, read_curves, title_of
from ecmem.diagnostics.figures import format_of, save_figure, styled
from ecmem.diagnostics.scores import draw_profiles, draw_scores

KINDS = ("curves", "scores", "profile")


def plot(
    runs: Any,
    out: PathLike | None = None,
    *,
    kind: str | None = None,
    x: str = "steps",
    y: str = "eval_return",
    summary: str | None = None,
    title: str | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    task_names: Mapping[str, str] | None = None,
) -> Figure:
    """Draw runs, with those of one label grouped, and return the Matplotlib figure.

    Args:
        runs: a `Run`, a run folder, a folder of them or an experiment's; or a list of those.
        out: a .png, .pdf or .svg to write.
        kind: "curves"; "scores", one number a run; or "profile", the share of runs above a score.
        x: steps, episodes, updates or minutes.
        y: a column of progress.csv, or "success".
        summary: a run's score is its "final" value, its "best", or "auc", its mean over `x`.
            Given alone, it draws scores.
        task_names: new titles for panels, by their old ones.
    """
    kind = kind or ("scores" if summary else "curves")
    for name, value, known in (("kind", kind, KINDS), ("x", x, AXES)):
        if value not in known:
            raise InputError(f"{name} cannot be {value!r}; {hint(value, known)}")
    if out is not None:
        format_of(as_path(out))
    curves, names = read_curves(runs, x, y), dict(task_names or {})
    for old in names.keys() - (tasks := {curve.task for curve in curves}):
        raise InputError(f"there is no task {old!r}; {hint(old, tasks)}")
    if len({names.get(task, task) for task in tasks}) < len(tasks):
        raise InputError("two tasks would have one name, and be averaged; give each its own")
    curves = [curve._replace(task=names.get(curve.task, curve.task)) for curve in curves]
    if kind == "curves":
        figure = draw_curves(curves, x, y)
    elif kind == "scores":
        figure = draw_scores(curves, summary or "final", title_of(y))
    else:
        figure = draw_profiles(curves, summary or "final")
    with styled():
        if title:
            figure.suptitle(title)
        for axes in figure.axes:
            axes.set_xlabel(xlabel or axes.get_xlabel())
            if ylabel and axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                axes.set_ylabel(ylabel)
    if out is not None:
        save_figure(figure, as_path(out))
    return figure

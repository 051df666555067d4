"""One self-contained HTML page about runs and their memories."""

import math
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ecmem.core.errors import whole_number
from ecmem.core.files import PathLike, write_text
from ecmem.diagnostics.credit_page import html_path
from ecmem.diagnostics.curve_figures import draw_curves
from ecmem.diagnostics.curves import Curve, curves_of
from ecmem.diagnostics.explorer import render
from ecmem.diagnostics.figures import data_url
from ecmem.diagnostics.finding import FoundRun, Runs, find_all
from ecmem.diagnostics.report.baseline import Baselines
from ecmem.diagnostics.report.comparison import compare
from ecmem.diagnostics.report.evidence import in_figures, rounded
from ecmem.diagnostics.report.records import records_of
from ecmem.diagnostics.report.sections import Section, section_of
from ecmem.diagnostics.statistics import Statistic

_MARGIN = 3  # percent of a ruler, on each side


def report(runs: Runs, out: PathLike, *, rows: int = 2000, trust: bool = False) -> Path:
    """Write one HTML page that opens offline: how good the runs are, and what their memories hold.

    It plays a random policy in each environment, as the baseline.

    Args:
        runs: a `Run`, a run folder or a folder of them; or a list of those.
        out: the .html file to write. Its path is returned.
        rows: how many steps are on each map.
        trust: whether a run's config may name code that you have not run before. Without it, the
            map of such a run has no critic, and its environment is not played.
    """
    file = html_path(out)
    rows = whole_number("rows", rows)
    found = find_all(runs)
    records = records_of(found)
    baselines = Baselines()
    sections = [
        section_of(record, baselines, rows=rows, trust=trust, is_alone=len(records) == 1)
        for record in records
    ]

    returns = _curves(found, sections, "eval_return")
    page = render(
        "report.html",
        sections=sections,
        comparisons=compare(records),
        alarms=_by_remark(section.diagnosis.alarms for section in sections),
        gaps=_by_remark(section.diagnosis.gaps for section in sections),
        learning=_pictures(returns, "eval_return"),
        value_bias=_pictures(_curves(found, sections, "eval_value_bias"), "eval_value_bias"),
        averaged=len({(curve.task, curve.label) for curve in returns}) < len(returns),
        in_figures=in_figures,
        rounded=rounded,
        Ruler=Ruler,
    )
    write_text(file, page)
    return file


class Ruler:
    """Places numbers on one scale, in percent, so that the bars of a table's rows line up.

    Args:
        statistics: those whose values and intervals must fit.
        also: any other numbers that must.
    """

    def __init__(self, statistics: Iterable[Statistic], *also: float) -> None:
        numbers = [*(number for statistic in statistics for number in statistic), *also]
        self._lowest = min(filter(math.isfinite, numbers))
        self._width = max(filter(math.isfinite, numbers)) - self._lowest

    def __call__(self, number: float) -> str:
        share = (number - self._lowest) / self._width if self._width else 0.5
        return f"{_MARGIN + (100 - 2 * _MARGIN) * share:.1f}%"


def _by_remark(remarks_of_each_run: Iterable[list[str]]) -> dict[str, list[int]]:
    """Each remark once, with the numbers from 1 of the runs that it is made of."""
    numbers = defaultdict(list)
    for number, remarks in enumerate(remarks_of_each_run, start=1):
        for remark in remarks:
            numbers[remark].append(number)
    return numbers


def _curves(runs: list[FoundRun], sections: list[Section], column: str) -> list[Curve]:
    """The curves of those runs that have a value in that column, under the report's names."""
    curves = []
    for run, section in zip(runs, sections, strict=True):
        record = section.record
        if not np.isfinite([row.get(column, np.nan) for row in record.progress]).any():
            continue
        (curve,) = curves_of([run], y=column)
        curve = curve._replace(task=record.task, label=record.label)
        if section.random and column == "eval_return":
            curve = curve._replace(random_return=section.random.mean)
        curves.append(curve)
    return curves


def _pictures(curves: list[Curve], column: str) -> list[str]:
    """A data URL for each task on which a run has several points. Apart, they fit a phone."""
    tasks = dict.fromkeys(curve.task for curve in curves if len(curve.x) > 1)
    return [
        data_url(draw_curves([curve for curve in curves if curve.task == task], y=column))
        for task in tasks
    ]

"""One run's part of the report, for which the run is opened."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from numpy import ndarray

from ecmem.diagnostics.chart import Chart
from ecmem.diagnostics.credit_page import credit_data
from ecmem.diagnostics.explorer import page_data
from ecmem.diagnostics.figures import COLOURS, data_url, new_figure
from ecmem.diagnostics.maps import embed, run_or_memory
from ecmem.diagnostics.report import symptoms
from ecmem.diagnostics.report.baseline import Baselines
from ecmem.diagnostics.report.evidence import Sample
from ecmem.diagnostics.report.log_policy import LogPolicy, log_policy_of
from ecmem.diagnostics.report.records import Record
from ecmem.logs.wording import LogExplanation
from ecmem.memory.episodic import EpisodicMemory
from ecmem.runs.folder import RunFolder
from ecmem.runs.run import Run
from ecmem.training.opening import open_run
from ecmem.training.trust import UntrustedError

_HISTOGRAMS = {"reach": "Rewards ahead that a target reaches", "priority": "Priority"}


@dataclass
class Section:
    """What report.html shows of a run. It holds none of the run's memory.

    Attributes:
        random: a random policy's returns in its environment.
        log_policy: what it learnt, if it had no environment.
        stored: the `summary`, `credit`, `histograms` and `map` of its stored steps, if it has any.
    """

    record: Record
    diagnosis: symptoms.Diagnosis = field(default_factory=symptoms.Diagnosis)
    random: Sample | None = None
    log_policy: LogPolicy | None = None
    stored: dict[str, object] | None = None


def section_of(
    record: Record, baselines: Baselines, *, rows: int, trust: bool, is_alone: bool
) -> Section:
    """Judge a run, and map up to `rows` of its steps.

    Each moment of training takes a t-SNE of its own, so only a run that `is_alone` in its report
    has the slider through training.
    """
    source = _opened(record.source, trust)
    run = source if isinstance(source, Run) else None
    memory = source.memory if isinstance(source, Run) else source
    section = Section(record)
    explanation = source.explain() if source is not None and memory else None

    if record.is_of_a_log:
        if run and isinstance(explanation, LogExplanation):
            section.log_policy = log_policy_of(run, explanation)
        section.diagnosis = symptoms.of_a_log(record, section.log_policy)
    else:
        baseline = baselines.of(record, run)
        section.random = baseline if isinstance(baseline, Sample) else None
        section.diagnosis = symptoms.of_a_run(record, baseline)

    if source is not None and explanation:
        chart = embed(source, rows=rows)
        section.diagnosis.alarms += symptoms.of_values(chart)
        credit = credit_data(explanation, pictures=2)
        credit.pop("rules", None)  # they are shown with the log's policy
        section.stored = {
            "summary": chart.memory.summary(),
            "credit": credit,
            "histograms": _histograms(chart),
            "map": page_data(chart, frames=100, training=None if is_alone else False),
        }
    return section


def _opened(source: Run | Path | None, trust: bool) -> Run | EpisodicMemory | None:
    """As much of a run as its folder still holds, and as can be opened with no untrusted code."""
    if not isinstance(source, Path):
        return source
    folder = RunFolder(source)
    if folder.memory.exists():
        return run_or_memory(source, trust)
    if folder.checkpoint.exists():
        with suppress(UntrustedError):
            return open_run(folder, {}, trust=trust, with_memory=False)
    return None


def _histograms(chart: Chart) -> str | None:
    """A picture of those of the memory's columns that vary, as a data URL."""
    panels = {}
    for name, title in _HISTOGRAMS.items():
        values = chart.memory_columns.get(name)
        if values is not None and np.ptp(values) > 1e-3 * values.max():
            panels[title] = values
    return data_url(_draw_histograms(panels)) if panels else None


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

"""From an experiment's finished runs to its table."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.diagnostics.curves import curve_of
from ecmem.diagnostics.scores import normalised, score
from ecmem.diagnostics.statistics import improvement, interquartile_mean
from ecmem.grids.jobs import Job, Plan, Task
from ecmem.grids.table import Line, Table
from ecmem.runs.progress import column_named, with_failures
from ecmem.runs.results import Result


class _Scored(NamedTuple):
    """One finished run."""

    seed: int
    score: float
    steps_to_solve: float | None  # infinite if it never did; None if the task has no `solved`
    later_returns: list[float]  # of the evaluations after that step


_ByLabel = dict[str, list[_Scored]]  # the runs on one task


def tabulate(plan: Plan) -> Table:
    """A line for each agent on each task, and then on each group of several tasks."""
    finished = plan.finished()
    all_columns = dict.fromkeys(name for _, result in finished for name in result.curve)
    runs: dict[Task, _ByLabel] = {job.task: {} for job in plan.jobs}
    for job, result in finished:
        runs[job.task].setdefault(job.label, []).append(_scored(job, result, plan, all_columns))
    planned = Counter((job.task, job.label) for job in plan.jobs)

    table = Table()
    if (plan.metric, plan.summary) != ("eval_return", "final"):
        table.scored = f" of {plan.summary} {plan.metric}"
    groups: dict[str, dict[Task, _ByLabel]] = defaultdict(dict)
    for task, by_label in runs.items():
        groups[task.group][task] = by_label
        table += _task_lines(task, by_label, plan.baseline, planned)
    for group, members in groups.items():
        if len(members) > 1 and all(members.values()):
            table += _group_lines(group, members, plan, planned)
    return table


def _scored(job: Job, result: Result, plan: Plan, all_columns: Collection[str]) -> _Scored:
    # A run that never succeeded may lack the column of successes, which another run then names.
    metric = column_named(plan.metric, all_columns, job.name)
    columns = with_failures(result.curve, metric)
    metric = column_named(metric, columns, job.name)
    if plan.summary == "final" and np.isnan(columns[metric][-1]):
        value = math.nan  # an earlier evaluation does not stand in for the last
    else:
        curve = curve_of(job.task.name, job.label, job.settings, columns, y=metric)
        value = score(curve, plan.summary)

    steps_to_solve = None
    later_returns = []
    if job.task.solved is not None:
        solved = columns["eval_return"] >= job.task.solved
        steps_to_solve = float(columns["step"][solved].min(initial=math.inf))
        later = columns["eval_return"][columns["step"] > steps_to_solve]
        later_returns = later[~np.isnan(later)].tolist()
    return _Scored(job.seed, value, steps_to_solve, later_returns)


def _task_lines(
    task: Task, by_label: _ByLabel, baseline: str, planned: Mapping[tuple[Task, str], int]
) -> list[Line]:
    scores = {label: [np.array([run.score for run in runs])] for label, runs in by_label.items()}
    lines = []
    for label, runs in by_label.items():
        steps = tuple(run.steps_to_solve for run in runs if run.steps_to_solve is not None)
        later_returns = [value for run in runs for value in run.later_returns]
        line = _line(task.name, label, scores, baseline)._replace(
            steps_to_solve=steps,
            planned=planned[task, label],
            worst_after_solving=min(later_returns, default=None),
        )
        lines.append(line)
    return lines


def _group_lines(
    group: str, members: dict[Task, _ByLabel], plan: Plan, planned: Mapping[tuple[Task, str], int]
) -> list[Line]:
    """A line for each agent that ran all of a group's tasks, over the seeds that it ran on all."""
    scores: dict[str, list[ndarray]] = defaultdict(list)
    for task, by_label in members.items():
        span = task.score_range if plan.metric == "eval_return" else ()
        raw = {label: [run.score for run in runs] for label, runs in by_label.items()}
        if not span and sum(map(len, raw.values())) == 1:
            return []  # a lone run has nothing to be measured against
        for label, values in normalised(raw, span).items():
            common = _common_seeds(label, members.values())
            if common:
                scores[label].append(values[[run.seed in common for run in by_label[label]]])
    lines = []
    for label in scores:
        line = _line(f"{group} (normalised)", label, scores, plan.baseline)
        lines.append(line._replace(planned=sum(planned[task, label] for task in members)))
    return lines


def _common_seeds(label: str, tasks: Collection[_ByLabel]) -> set[int]:
    seeds = [{run.seed for run in by_label.get(label, [])} for by_label in tasks]
    return set.intersection(*seeds)


def _line(name: str, label: str, scores: Mapping[str, list[ndarray]], baseline: str) -> Line:
    """The statistics of one label. `scores` has, for each label, an array of runs for each task."""
    own = scores[label]
    better = None
    if label != baseline and baseline in scores:
        better = improvement(own, scores[baseline])
    return Line(name, label, runs=sum(map(len, own)), score=interquartile_mean(own), better=better)

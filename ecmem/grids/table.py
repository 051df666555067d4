"""An experiment's table: each agent on each task, and on each group of tasks."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.diagnostics.statistics import Estimate, improvement, interquartile_mean
from ecmem.grids.plan import Plan, Task
from ecmem.spreadsheets import write_sheet

Scores = dict[str, list[ndarray]]  # for each label, the runs' scores on each task


class Line(NamedTuple):
    task: str
    agent: str
    runs: int
    score: Estimate
    better: Estimate | None  # than the baseline
    steps_to_solve: tuple[float, ...] = ()  # of each run; infinite if it never did

    @property
    def solving(self) -> tuple[str, str]:
        """How many runs solved the task, and their median steps, if most did."""
        if not self.steps_to_solve:
            return "", ""
        median = float(np.median(self.steps_to_solve))
        solved = sum(map(math.isfinite, self.steps_to_solve))
        return str(solved), f"{median:.0f}" if math.isfinite(median) else ""


def tabulate(plan: Plan) -> list[Line]:
    """A run's score is its last evaluation. A group lists the agents that ran all of its tasks."""
    returns: dict[Task, dict[str, list[float]]] = {job.task: defaultdict(list) for job in plan.jobs}
    steps: dict[tuple[Task, str], list[float]] = defaultdict(list)
    for job, result in plan.finished():
        label, curve = job.settings["label"], result.curve
        returns[job.task][label].append(curve["eval_return"][-1])
        if job.task.solved is not None:
            solving = curve["step"][curve["eval_return"] >= job.task.solved]
            steps[job.task, label].append(float(solving.min(initial=math.inf)))
    lines = []
    for task, by_label in returns.items():
        scores = {label: [np.array(runs)] for label, runs in by_label.items()}
        for line in _lines(task.name, scores, plan.baseline):
            lines.append(line._replace(steps_to_solve=tuple(steps[task, line.agent])))
    for group in dict.fromkeys(task.group for task in returns):
        members = [task for task in returns if task.group == group]
        if len(members) > 1:
            scores = {
                label: [_normalised(task, returns[task], label) for task in members]
                for label in returns[members[0]]
                if all(label in returns[task] for task in members)
            }
            lines += _lines(f"{group} (normalised)", scores, plan.baseline)
    return lines


def write_table(path: Path, lines: Sequence[Line]) -> None:
    figures = [f"{name}{end}" for name in ("iqm", "improvement") for end in ("", "_low", "_high")]
    header = ["task", "agent", "runs", *figures, "solved", "median_steps_to_solve"]
    rows = []
    for line in lines:
        numbers = [float(f"{value:.6g}") for value in (*line.score, *(line.better or ()))]
        cells = [line.task, line.agent, line.runs, *numbers, *[None] * (6 - len(numbers))]
        rows.append(dict(zip(header, [*cells, *line.solving], strict=True)))
    write_sheet(path, rows)


def as_text(lines: Sequence[Line]) -> list[tuple[str, ...]]:
    header: tuple[str, ...] = (
        "task",
        "agent",
        "runs",
        "IQM [95% interval]",
        "P(better than baseline)",
    )
    rows = [(*header, "solved", "median steps to solve")] + [
        (x.task, x.agent, str(x.runs), _shown(x.score), _shown(x.better), *x.solving) for x in lines
    ]
    return [row if any(x.steps_to_solve for x in lines) else row[:-2] for row in rows]


def _lines(name: str, scores: Scores, baseline: str) -> list[Line]:
    return [
        Line(
            name,
            label,
            sum(map(len, runs)),
            interquartile_mean(runs),
            improvement(runs, scores[baseline])
            if label != baseline and baseline in scores
            else None,
        )
        for label, runs in scores.items()
    ]


def _normalised(task: Task, by_label: dict[str, list[float]], label: str) -> ndarray:
    everyone = np.concatenate(list(by_label.values()))
    zero, one = task.score_range or (everyone.min(), everyone.max())
    return (np.array(by_label[label]) - zero) / ((one - zero) or 1.0)


def _shown(estimate: Estimate | None) -> str:
    if estimate is None:
        return ""
    digits = 0 if max(map(abs, estimate)) >= 100 else 2
    value, low, high = (f"{number:.{digits}f}" for number in estimate)
    return f"{value} [{low}, {high}]"

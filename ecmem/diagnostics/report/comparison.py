"""Agents side by side on one task: which is best, if the evidence tells, and how they differ."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ecmem.diagnostics.report.evidence import Sample, difference, in_figures
from ecmem.diagnostics.report.records import OF_THE_EVALUATION, Record
from ecmem.diagnostics.statistics import Statistic
from ecmem.runs.config import INCIDENTAL, LIMITS

BEST = "best"
BEHIND = "behind"

# These neither change what is learnt, nor how it is scored.
_UNSHOWN = {*INCIDENTAL, "seed", "format_version"} - {*LIMITS, "workers", "eval_seed"}
# The columns of progress.csv in which an agent says what it has switched on by itself.
_SWITCHES = {
    "credit_in_use": "credit",
    "history": "history",
    "uses_history": "history",
    "noise_guard": "the noise guard",
}


@dataclass(frozen=True)
class Contender:
    """The runs on one task that differ in their seeds alone.

    Attributes:
        score: the mean of their last returns.
        sample: what that rests on: seeds, or a lone run's episodes. A log's estimate has none.
        settings: as name=value, each that some other contender sets otherwise or not at all.
        switches: in words, what came on by itself.
        standing: `BEST`, `BEHIND`, or empty if it is within chance of the highest.
    """

    label: str
    runs: int
    steps: int
    score: Statistic
    sample: Sample | None
    settings: list[str]
    switches: list[str]
    standing: str = ""

    def is_ahead_of(self, other: "Contender") -> bool:
        if self.sample and other.sample:
            return difference(self.sample, other.sample).low > 0
        return self.score.low > other.score.high


@dataclass(frozen=True)
class Comparison:
    """The `contenders` on a task, highest first, and the `verdict` and its `basis` in words."""

    task: str
    contenders: list[Contender]
    verdict: str
    basis: str


def compare(records: list[Record]) -> list[Comparison]:
    """A comparison for each task on which two or more agents have a last return."""
    by_task = defaultdict(list)
    for record in records:
        if record.score:
            by_task[_what_was_measured(record)].append(record)
    grouped = [_by_label(on_one_task) for on_one_task in by_task.values()]
    return [_comparison(groups) for groups in grouped if len(groups) > 1]


def _what_was_measured(record: Record) -> str:
    """Equal for runs whose returns can be compared. Logs are told apart by their own returns."""
    evaluation = [record.config.get(name) for name in OF_THE_EVALUATION]
    logged = record.last.get("data_return") if record.is_of_a_log else None
    return repr((record.task, evaluation, logged and f"{logged:.5g}"))


def _by_label(records: list[Record]) -> dict[str, list[Record]]:
    """A label's runs of each planned length. A copy of a run counts once."""
    lengths = defaultdict(set)
    for record in records:
        lengths[record.label].add(record.config.get("steps"))
    groups: dict[str, dict[object, Record]] = defaultdict(dict)
    for record in sorted(records, key=lambda record: record.steps):
        label = record.label
        if len(lengths[label]) > 1:
            label += f" steps={record.config.get('steps')}"
        groups[label][record.config.get("seed")] = record
    return {label: list(by_seed.values()) for label, by_seed in groups.items()}


def _comparison(groups: dict[str, list[Record]]) -> Comparison:
    """The highest is best only if it is ahead of each other one, by a two-sided test at 5%."""
    records = [record for group in groups.values() for record in group]
    has_seeds = len(records) > len(groups)
    contenders = [_contender(label, group, records, has_seeds) for label, group in groups.items()]
    highest, *others = sorted(contenders, key=lambda each: -each.score.value)
    others = [
        replace(each, standing=BEHIND) if highest.is_ahead_of(each) else each for each in others
    ]
    rivals = [each for each in others if each.standing != BEHIND]
    if rivals:
        verdict = _of_no_winner(highest, rivals)
    else:
        highest = replace(highest, standing=BEST)
        verdict = f"{highest.label} is best, ahead of {others[0].label}{_lead(highest, others[0])}."
    contenders = [highest, *others]
    basis = _basis(records, has_seeds)
    if len({each.steps for each in contenders}) > 1:
        basis += " They have not made equally many steps."
    return Comparison(records[0].task, contenders, verdict, basis)


def _contender(
    label: str, group: list[Record], everyone: list[Record], has_seeds: bool
) -> Contender:
    first = group[0]
    sample = None
    if first.is_of_a_log:  # each seed reads the same log, so more of them narrow no interval
        score = Statistic(*np.mean([record.score for record in group if record.score], axis=0))
    else:
        of_seeds = Sample.of([record.last["eval_return"] for record in group])
        sample = of_seeds if has_seeds else first.returns_in(first.last)
        score = sample.statistic
    return Contender(
        label,
        runs=len(group),
        steps=round(np.mean([record.steps for record in group])),
        score=score,
        sample=sample,
        settings=_own_settings(first, everyone),
        switches=_switches(group),
    )


def _own_settings(record: Record, everyone: list[Record]) -> list[str]:
    found = []
    for name, value in record.config.items():
        is_shared = all(other.config.get(name) == value for other in everyone)
        if not is_shared and name not in _UNSHOWN:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            found.append(f"{name}={text}")
    return found


def _switches(group: list[Record]) -> list[str]:
    """A setting such as `redistribute` makes no difference in a run where it never came on."""
    found = []
    for column, name in _SWITCHES.items():
        seen = [[row[column] for row in each.progress if column in row] for each in group]
        if not any(seen):
            continue
        count = sum(map(any, seen))
        if not count:
            found.append(f"{name} stayed off")
        elif count == len(group):
            found.append(f"{name} came on")
        else:
            found.append(f"{name} came on in {count} of {len(group)} runs")
    return found


def _of_no_winner(highest: Contender, rivals: list[Contender]) -> str:
    nearest = rivals[0]
    if nearest.score.value == highest.score.value:
        return f"None is best: {highest.label} and {nearest.label} are level."
    return (
        f"Too little was measured to name the best. {highest.label} is highest, but within chance "
        f"of {nearest.label}{_lead(highest, nearest, lead_in=', which it leads')}."
    )


def _lead(one: Contender, other: Contender, lead_in: str = "") -> str:
    """By how much the first is higher, if that has an interval."""
    if not (one.sample and other.sample):
        return ""
    lead = difference(one.sample, other.sample)
    return "" if math.isnan(lead.low) else f"{lead_in} by {in_figures(lead)}"


def _basis(records: list[Record], has_seeds: bool) -> str:
    if records[0].is_of_a_log:
        return "Returns are estimated from the log. One is ahead if their intervals do not overlap."
    if has_seeds:
        return (
            "Each return is the mean of its runs' last evaluations, with an interval over seeds. "
            "That is Student's: on few seeds it is wider than the bootstrap of an experiment's "
            "table, which never passes the best or the worst run."
        )
    return (
        "Each has one seed, and its interval is over episodes. So this compares these policies, "
        "and not yet the agents: other seeds may rank them otherwise."
    )

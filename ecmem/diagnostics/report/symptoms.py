"""What looks wrong in a run, and what was measured too little to judge, in words.

A difference of returns is an alarm only if its 95% interval excludes 0.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ecmem.agents.offline.brac import BRACConfig
from ecmem.agents.online.sac import SACConfig
from ecmem.agents.table import BUILT_IN
from ecmem.diagnostics.chart import Chart
from ecmem.diagnostics.report.baseline import Baseline
from ecmem.diagnostics.report.evidence import Sample, difference, in_figures, rounded
from ecmem.diagnostics.report.log_policy import LogPolicy
from ecmem.diagnostics.report.records import Record
from ecmem.learning.agent import Agent
from ecmem.learning.config import OffPolicyConfig
from ecmem.learning.learner import Learner

UNKNOWN = "cannot be judged"

_SMALL_EFFECT = 0.2  # of the deviation of a random policy's returns: a gain that is as good as none
_MIN_CLIMB = 0.2  # of the best return, which stands for its climb where no baseline is known
_SLACK = 0.1  # of the range of possible returns, by which a value may lie beyond it
_MAX_SHARE_BEYOND = 0.05


@dataclass
class Diagnosis:
    """A run's `verdict` in a few words, its `alarms`, and the `gaps` in what was measured."""

    verdict: str = UNKNOWN
    alarms: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)


def of_a_run(record: Record, baseline: Baseline) -> Diagnosis:
    """Of a run in an environment, where a random policy earns the `baseline`."""
    diagnosis = _against_chance(record, baseline)
    diagnosis.alarms = [*_of_training(record), *diagnosis.alarms, *_of_a_fall(record, baseline)]
    return diagnosis


def of_a_log(record: Record, policy: LogPolicy | None) -> Diagnosis:
    """Of a run with no environment. `policy` is None if the run could not be opened."""
    diagnosis = Diagnosis(alarms=list(_of_training(record)))
    if policy is None:
        diagnosis.gaps.append("Its gain is not known, since its log cannot be opened.")
        return diagnosis
    if policy.estimate is None:
        diagnosis.gaps.append(
            "Its gain was not estimated, since too few episodes were left for that or "
            "eval_episodes is 0. A later log can give it."
        )
        return diagnosis

    gain = policy.gain
    if gain and gain.low > 0:
        diagnosis.verdict = "better than the log"
    elif gain and gain.high < 0:
        diagnosis.verdict = "worse than the log"
        diagnosis.alarms.append(f"It would change the log's return by {in_figures(gain, True)}.")
    elif gain:
        diagnosis.verdict = "within chance of the log"
        diagnosis.gaps.append(
            f"Its gain is {in_figures(gain, signed=True)}, so there may be none. More episodes "
            "would narrow that."
        )
    diagnosis.gaps += [f"{doubt[0].upper()}{doubt[1:]}." for doubt in policy.estimate.doubts]
    return diagnosis


def _of_training(record: Record) -> Iterator[str]:
    """Whether it stopped short, or never learnt."""
    config = record.config
    planned = config.get("steps") or 0
    other_limits = [config.get(name) for name in ("stop_return", "minutes", "episodes")]
    if record.progress and record.steps < planned and all(x is None for x in other_limits):
        yield f"It has made {record.steps:,} of its {planned:,} steps."

    # A user's own Agent need not count its updates. An Algorithm's learner, with its warm-up, does.
    counts_updates = config.get("agent") in BUILT_IN or "warmup_steps" in config
    if counts_updates and record.last.get("updates") == 0:
        warmup = config.get("warmup_steps", 0)
        if warmup and record.steps <= warmup:
            yield f"It has made no updates: learning starts after warmup_steps={warmup}."
        else:
            yield "It has made no updates."


def _against_chance(record: Record, baseline: Baseline) -> Diagnosis:
    if record.score is None:
        return Diagnosis(gaps=[_why_there_is_no_return(record)])
    returns = record.returns_in(record.last)
    if returns.size < 2:
        return Diagnosis(gaps=["One episode shows nothing of chance; raise eval_episodes."])
    if isinstance(baseline, str):
        return Diagnosis(gaps=[f"No random policy could be played: {baseline.rstrip('.')}."])

    gain = difference(returns, baseline)
    own = rounded(returns.mean, like=gain)
    both = f"{own}, against {rounded(baseline.mean, like=gain)}"
    if gain.low > 0:
        return Diagnosis("better than random")
    if gain.high < 0:
        return Diagnosis("worse than random", [f"It earns less than a random policy: {both}."])
    if gain.high <= _SMALL_EFFECT * math.sqrt(baseline.variance):
        return Diagnosis(
            "no better than random", [f"It is no better than a random policy: {both}."]
        )
    gap = (
        f"{returns.size:,} episodes do not tell it from a random policy: its gain is "
        f"{in_figures(gain, signed=True)}. Raise eval_episodes."
    )
    return Diagnosis("within chance of random", gaps=[gap])


def _why_there_is_no_return(record: Record) -> str:
    if not record.config.get("eval_episodes"):
        return "It is never evaluated, since eval_episodes is 0."
    if not record.progress:
        return "It has not been evaluated yet."
    return "Its last evaluation has no return: a reward never came, or was not finite."


def _of_a_fall(record: Record, baseline: Baseline) -> Iterator[str]:
    """Whether it has clearly lost over half of what its best evaluation had gained."""
    evaluations = record.evaluations
    if len(evaluations) < 2:
        return
    best = max(evaluations, key=lambda row: row["eval_return"])
    peak = record.returns_in(best)
    last = record.returns_in(evaluations[-1])
    if isinstance(baseline, Sample):
        climb = peak.mean - baseline.mean
    else:
        lowest = min(row["eval_return"] for row in evaluations)
        climb = max(peak.mean - lowest, _MIN_CLIMB * abs(peak.mean))
    fall = difference(peak, last, tests=len(evaluations) - 1)
    if fall.low > 0 and fall.value > climb / 2 > 0:
        yield (
            f"Its return has fallen from {rounded(peak.mean, like=fall)} at step {best['step']:,} "
            f"to {rounded(last.mean, like=fall)}."
        )


def of_values(chart: Chart) -> Iterator[str]:
    """Whether many of the critic's values on a map are beyond any possible return.

    No return lies beyond the extremes of 0 and of each step's r / (1 - γ), with γ = 0 at a
    termination.
    """
    if chart.run is None or "value" not in chart.columns:
        return
    if not _values_only_the_reward(chart.run.agent):
        return
    graph = chart.memory.graph
    terminated = graph.oldest_first(graph.store.live("terminated"))
    discounts = np.where(terminated, 0.0, chart.memory.gamma)
    paid = chart.memory_columns["reward"]
    credited = chart.memory_columns.get("credit", paid)
    extremes = np.stack([paid, credited]) / np.maximum(1 - discounts, 1e-12)
    low = extremes.min(initial=0)
    high = extremes.max(initial=0)
    if low == high:
        return

    values = chart.columns["value"]
    slack = _SLACK * (high - low)
    share = np.mean((values < low - slack) | (values > high + slack))
    if share > _MAX_SHARE_BEYOND:
        yield (
            f"{share:.0%} of its critic's values are beyond any possible return. Returns lie "
            f"between {low:.4g} and {high:.4g}, but its values reach from {values.min():.4g} to "
            f"{values.max():.4g}."
        )


def _values_only_the_reward(agent: Agent) -> bool:
    """Whether its critic learns the environment's reward, with no bonus and no relabelling."""
    if not isinstance(agent, Learner):
        return agent.learns_rewards
    config = agent.config
    if not agent.learns_rewards or config.relabel:
        return False
    if isinstance(config, OffPolicyConfig) and (config.novelty or config.hindsight):
        return False
    has_a_temperature = SACConfig | BRACConfig  # which weighs an entropy or a divergence
    return not any(isinstance(section, has_a_temperature) for section in agent.recipe.sections)

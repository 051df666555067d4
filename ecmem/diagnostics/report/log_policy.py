"""A policy that was learnt from a log: what it does differently, and what that gains."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ecmem.core.actions import draw_among
from ecmem.diagnostics.statistics import Statistic
from ecmem.logs import stored
from ecmem.logs.estimates import NO_METHOD, Estimate, Estimator
from ecmem.logs.wording import LogExplanation
from ecmem.runs.run import Run

_MAX_ALWAYS = 3  # of the policies that always take one action
_MAX_ACTIONS = 12


class Alternative(NamedTuple):
    """A way to act, with its estimated `gain` over the log and its mean return, `value`."""

    name: str
    gain: Statistic
    value: Statistic


class Usage(NamedTuple):
    """The shares of the log's steps at which the log took an action, and the policy would."""

    action: str
    by_the_log: float
    by_the_policy: float


@dataclass(frozen=True)
class LogPolicy:
    """What the report says of a log's run.

    Attributes:
        estimate: the policy's; None if the run held too few episodes out for one.
        alternatives: the policy and some simple ones, where the log can support their estimates.
        usage: of the actions whose shares change most, in the actions' own order.
        rules: the policy as a few if-then lines, and then how well they match it.
        remarks: what it rests on and what it remembers, in words.
    """

    estimate: Estimate | None
    alternatives: list[Alternative]
    usage: list[Usage]
    rules: list[str]
    remarks: list[str]

    @property
    def gain(self) -> Statistic | None:
        """The policy's, if the log can support an estimate."""
        if self.estimate is None or self.estimate.method == NO_METHOD:
            return None
        return Statistic(self.estimate.gain, self.estimate.gain_low, self.estimate.gain_high)


def log_policy_of(run: Run, explanation: LogExplanation) -> LogPolicy:
    """Of a run that had no environment, with its `explanation`."""
    estimate = None
    if run.options.eval_episodes and run.can_estimate():
        estimate = run.own_estimate()
    return LogPolicy(
        estimate,
        alternatives=_alternatives(run, estimate) if estimate else [],
        usage=_usage(run),
        rules=explanation.rules.splitlines(),
        remarks=[text for text in (explanation.basis, explanation.history) if text],
    )


def _alternatives(run: Run, estimate: Estimate) -> list[Alternative]:
    rows = [("the new policy", estimate)]
    if run.acting_agent.acting_policy().initial_state(1) is not None:
        rows.append(("the new policy, without history", run.own_estimate(history=False)))
    rivals = estimate.rivals
    always = rivals[rivals["method"] != NO_METHOD].nlargest(_MAX_ALWAYS, "gain")
    rows += [(f"always {rival.action}", rival) for rival in always.itertuples()]
    rows.append(("a random policy", _of_a_random_policy(run)))
    return [
        Alternative(
            name,
            gain=Statistic(found.gain, found.gain_low, found.gain_high),
            value=Statistic(found.value, found.low, found.high),
        )
        for name, found in rows
        if found.method != NO_METHOD
    ]


def _of_a_random_policy(run: Run) -> Estimate:
    """Of the policy that takes one draw from the allowed actions at each of the log's steps."""
    estimator = Estimator.of(run.memory if run.held_out is None else run.held_out)
    drawn = draw_among(estimator.log.episodes.allowed, np.random.default_rng(0))
    return estimator.of_levels(drawn, "a random policy")


def _usage(run: Run) -> list[Usage]:
    memory = run.memory
    log = stored.read(memory, min_episodes=1, open_too=True)
    actions = stored.actions_along(run.acting_agent.acting_policy(), log)
    chosen = log.levels.nearest(stored.as_numbers(memory.action_space, actions))
    labels = stored.level_labels(memory, log.levels)
    before = np.bincount(log.episodes.actions, minlength=len(labels)) / len(chosen)
    after = np.bincount(chosen, minlength=len(labels)) / len(chosen)
    changed = np.argsort(-np.abs(after - before), kind="stable")[:_MAX_ACTIONS]
    return [
        Usage(str(labels[level]), float(before[level]), float(after[level]))
        for level in np.sort(changed)
        if before[level] or after[level]
    ]

"""Finding the part of a wide range of amounts that a task has use for.

A simulator that takes orders from 0 to 3,000 may sell 20 a day. On the whole range the right order
is lost in the exploration noise, and a few ruinous steps set the scale of every value and input.
So the warm-up begins with small amounts, and raises their limits until that clearly does harm.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.actions import ActionCodec, ActionScale, Narrowable, extent_of
from ecmem.core.batches import Batch
from ecmem.memory.graph import Graph

RANGE_COLUMN = "amount_limit"

_WIDE = 500.0  # the least upper bound that may be a loose one
_MAX_LOW = 0.01  # of the upper bound: a higher minimum shows the scale of the amount itself
_FIRST_LIMIT = 1.0
_MAX_RAISES = 12  # of all limits together
_STAGES = 15  # of the warm-up
_BLOCKS = 5  # of a stage, whose mean rewards give its standard error
_MIN_STAGE_STEPS = 60
_EVIDENCE = 2.0  # standard errors

_REVIEW_STEPS = 2000  # between the reviews of the limits, which each read the later half of those
_PRESSING = 0.05  # the share of steps at a limit that doubles it
_PRESSING_AMONG_LEVELS = 0.5  # where an amount does not matter, an end is as good as any level
_IDLE = 0.4  # the share at the minimum that shows a policy to take nothing; noise lifts half off it


class Stage(NamedTuple):
    """What random amounts up to those `limits` [W] earned in a step."""

    limits: ndarray
    mean: float
    error: float  # the standard error of the mean
    size: float  # the root mean square of the rewards

    @classmethod
    def of(cls, limits: ndarray, rewards: ndarray) -> "Stage":
        means = [block.mean() for block in np.array_split(rewards, _BLOCKS)]
        error = np.std(means, ddof=1) / np.sqrt(_BLOCKS)
        return cls(limits, float(rewards.mean()), float(error), float(np.sqrt(np.mean(rewards**2))))

    def is_worse_than(self, other: "Stage") -> bool:
        return other.mean - self.mean > _EVIDENCE * np.hypot(other.error, self.error)

    def is_ruinous_beside(self, other: "Stage") -> bool:
        """Whether it is worse, and by more than a whole step of that pays."""
        return self.is_worse_than(other) and other.mean - self.mean > other.size


class Trial:
    """Raises all limits together until that is ruinous, and then each alone where that pays.

    Args:
        ranges: of the wide amounts [W].

    Attributes:
        limits: those [W] to try next, or once it `is_over`, those to keep.
    """

    def __init__(self, ranges: ndarray) -> None:
        self.limits = np.full(len(ranges), _FIRST_LIMIT)
        self.is_over = False
        self._ranges = ranges
        self._growth = max(2.0, (ranges.max() / _FIRST_LIMIT) ** (1 / _MAX_RAISES))
        self._passed: list[Stage] = []  # in the second part, from the one whose limits are kept
        self._alone: int | None = None  # the amount that is being raised by itself

    def judge(self, rewards: ndarray) -> None:
        """Go on to the next limits, by the rewards [N] under the present ones."""
        latest = Stage.of(self.limits, rewards)
        if self._alone is None:
            self._judge_together(latest)
        else:
            self._judge_alone(latest, self._alone)

    def end(self) -> None:
        """Keep the limits that have been found, or the whole ranges if none have done harm."""
        self.limits = self._ranges if self._alone is None else self._kept().limits
        self.is_over = True

    def _judge_together(self, latest: Stage) -> None:
        stages = self._passed
        stages.append(latest)
        best = self._best()
        # Where each raise has only cost more, the prize may lie further up.
        has_only_cost = all(one.mean > other.mean for one, other in pairwise(stages))
        if latest.is_ruinous_beside(best) and not has_only_cost:
            # A policy needs room above the best of the random amounts.
            self._passed = [latest if stages[-2] is best else stages[-2]]
            self._raise_alone(0 if len(self._ranges) > 1 else 1)  # a lone one has been tried
        elif np.all(self.limits == self._ranges):
            self.end()
        else:
            self.limits = np.minimum(self._growth * self.limits, self._ranges)

    def _judge_alone(self, latest: Stage, amount: int) -> None:
        """A small amount's gain may be lost in the noise, so it is raised until it does harm."""
        is_worse = latest.is_worse_than(self._best())
        self._passed.append(latest)
        if is_worse or latest.limits[amount] == self._ranges[amount]:
            self._passed = [self._kept()]
            amount += 1
        self._raise_alone(amount)

    def _raise_alone(self, amount: int) -> None:
        self._alone = amount
        if amount == len(self._ranges):
            self.end()
            return
        limits = self._passed[-1].limits.copy()
        limits[amount] *= self._growth**2
        self.limits = np.minimum(limits, self._ranges)

    def _kept(self) -> Stage:
        """The best of one amount's raises if it is clearly a gain, and else the stage before."""
        before = self._passed[0]
        return self._best() if before.is_worse_than(self._best()) else before

    def _best(self) -> Stage:
        return max(self._passed, key=lambda stage: stage.mean)

    def state_dict(self) -> dict[str, Any]:
        passed = [list(stage) for stage in self._passed]
        return {"limits": self.limits, "passed": passed, "alone": self._alone}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.limits = state["limits"]
        self._passed = [Stage(*stage) for stage in state["passed"]]
        self._alone = state["alone"]


class Ranging:
    """Sets the `extent` of a codec's wide amounts: by a trial in the warm-up, and then by use."""

    def __init__(self, codec: Narrowable, warmup_steps: int) -> None:
        self._codec = codec
        self._wide = _wide_amounts(codec)
        self._ranges = (codec.high - codec.low)[self._wide]
        self._warmup_steps = warmup_steps
        self._judged_at = 0  # the agent's steps
        self._trial: Trial | None = Trial(self._ranges)
        self._follow(self._trial)
        if warmup_steps < _STAGES * _MIN_STAGE_STEPS:
            self.end_trial()

    @classmethod
    def of(cls, codec: ActionCodec, warmup_steps: int) -> "Ranging | None":
        """One for that codec, if any of its amounts is wide."""
        if isinstance(codec, Narrowable) and _wide_amounts(codec).any():
            return cls(codec, warmup_steps)
        return None

    @property
    def is_narrowed(self) -> bool:
        return extent_of(self._codec) is not None

    def learn(self, graph: Graph, step: int) -> None:
        """Judge the memory's newest steps, if enough have come. Call it before any round."""
        waited = step - self._judged_at
        if self._trial is None:
            if self.is_narrowed and waited >= _REVIEW_STEPS:
                if self._judged_at >= self._warmup_steps:  # a new policy swings from end to end
                    self._review(_newest(graph, _REVIEW_STEPS // 2)["action"])
                self._judged_at = step
            return
        if waited >= self._warmup_steps // _STAGES:
            self._trial.judge(_newest(graph, waited)["reward"].astype(float))
            self._follow(self._trial)
            self._judged_at = step
        if step >= self._warmup_steps:
            self.end_trial()

    def end_trial(self) -> None:
        """Keep what any trial has found so far."""
        if self._trial:
            self._trial.end()
            self._follow(self._trial)

    def _follow(self, trial: Trial) -> None:
        self._set_shares(trial.limits / self._ranges)
        if trial.is_over:
            self._trial = None

    def _review(self, actions: Any) -> None:
        """Double a limit that the policy presses on, and all if it has no use for any amount."""
        codec = self._codec
        shares = codec.extent[self._wide]
        taken = (codec.values(actions) - codec.low)[:, self._wide] / (shares * self._ranges)
        pressing = _PRESSING if isinstance(codec, ActionScale) else _PRESSING_AMONG_LEVELS
        is_pressed = np.mean(taken > 0.98, axis=0) > pressing
        is_idle = np.mean(taken < 0.005, axis=0).min() > _IDLE
        self._set_shares(np.where(is_pressed | is_idle, np.minimum(2 * shares, 1), shares))

    def _set_shares(self, shares: ndarray) -> None:
        extent = np.ones(len(self._wide))
        extent[self._wide] = shares
        self._codec.extent = extent

    def metrics(self) -> dict[str, float]:
        mean_limit = float(self._codec.top[self._wide].mean())
        return {RANGE_COLUMN: mean_limit if self.is_narrowed else 0.0}

    def describe(self) -> str:
        """The log's line for a change in `RANGE_COLUMN`."""
        tops = self._codec.top[self._wide]
        highs = self._codec.high[self._wide]
        limits = "; ".join(
            f"{top:,.0f} of {high:,.0f}" for top, high in zip(tops, highs, strict=True)
        )
        return (
            f"Wide amounts now go up to {limits}. A limit comes from the warm-up's trial, and "
            "doubles when the policy presses on it, or takes nothing."
        )

    def state_dict(self) -> dict[str, Any]:
        trial = self._trial.state_dict() if self._trial else None
        return {"trial": trial, "judged_at": self._judged_at}

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """With None, there is no trial, and the codec's extent stands."""
        self._judged_at = state["judged_at"] if state else 0
        self._trial = None
        if state and state["trial"]:
            self._trial = Trial(self._ranges)
            self._trial.load_state_dict(state["trial"])


def _wide_amounts(codec: Narrowable) -> ndarray:
    begins_near_0 = (codec.low >= 0) & (codec.low <= _MAX_LOW * codec.high)
    return codec.is_amount & begins_near_0 & (codec.high >= _WIDE)


def _newest(graph: Graph, count: int) -> Batch:
    return graph.read(graph.store.newest_slots(count))

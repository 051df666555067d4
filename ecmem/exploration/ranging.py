"""Finding the part of a wide range of amounts that a task has use for.

A simulator that takes orders from 0 to 3,000 may sell 20 a day. On the whole range the right order
is lost in the exploration noise, and a few ruinous steps set the scale of every value and input.
So the warm-up begins with small amounts, and doubles them until they clearly do harm.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.actions import ActionCodec, ActionScale
from ecmem.memory.graph import Graph

RANGE_COLUMN = "amount_limit"

_WIDE = 500.0  # the least upper bound that may be a loose one
_FIRST_LIMIT = 4.0
_MAX_RAISES = 9
_STAGES = 15  # of the warm-up, so that a third of it is left for the range that is chosen
_BLOCKS = 5  # of a stage, whose mean rewards give its standard error
_MIN_STAGE_STEPS = 60
_EVIDENCE = 2.0  # standard errors

_REVIEW_STEPS = 2000  # between the reviews of a limit, which each read the later half of those
_PRESSING = 0.05  # the share of steps at a limit that doubles it
_IDLE = 0.4  # the share at 0 that shows a policy to take nothing; noise lifts half of them off it


class Stage(NamedTuple):
    """What random amounts up to `limit` earned in a step."""

    limit: float
    mean: float
    error: float  # the standard error of the mean
    size: float  # the root mean square of the rewards

    @classmethod
    def of(cls, limit: float, rewards: ndarray) -> "Stage":
        means = [block.mean() for block in np.array_split(rewards, _BLOCKS)]
        error = np.std(means, ddof=1) / np.sqrt(_BLOCKS)
        return cls(limit, float(rewards.mean()), float(error), float(np.sqrt(np.mean(rewards**2))))

    def is_ruinous_beside(self, best: "Stage") -> bool:
        """Whether it loses more than chance explains, and more than a whole step of that pays."""
        return best.mean - self.mean > max(_EVIDENCE * np.hypot(best.error, self.error), best.size)


class Ranging:
    """Sets the `extent` of a codec's wide amounts: by trial in the warm-up, and then by their use.

    Attributes:
        stages: those of the trial so far; None once it is over.
    """

    def __init__(self, codec: ActionScale, warmup_steps: int) -> None:
        self.stages: list[Stage] | None = []
        self._codec = codec
        self._wide = _wide_amounts(codec)
        self._bound = float(codec.high[self._wide].max())
        self._warmup_steps = warmup_steps
        self._growth = max(2.0, (self._bound / _FIRST_LIMIT) ** (1 / _MAX_RAISES))
        self._judged_at = 0  # the agent's steps
        self._limit_to(_FIRST_LIMIT)
        if warmup_steps < _STAGES * _MIN_STAGE_STEPS:
            self.give_up_trial()

    @classmethod
    def of(cls, codec: ActionCodec, warmup_steps: int) -> "Ranging | None":
        """One for that codec, if any of its amounts is wide."""
        if isinstance(codec, ActionScale) and _wide_amounts(codec).any():
            return cls(codec, warmup_steps)
        return None

    @property
    def limits(self) -> ndarray:
        """The most [W] that is now taken of each wide amount."""
        return (self._codec.extent * self._codec.high)[self._wide]

    @property
    def is_narrowed(self) -> bool:
        return bool(self._codec.extent.min() < 1)

    def learn(self, graph: Graph, step: int) -> None:
        """Judge the memory's newest steps, if enough have come. Call it before any round."""
        if self.stages is None:
            if self.is_narrowed and step >= self._judged_at + _REVIEW_STEPS:
                self._review(_newest(graph, "action", _REVIEW_STEPS // 2))
                self._judged_at = step
            return
        if step >= self._judged_at + self._warmup_steps // _STAGES:
            rewards = _newest(graph, "reward", step - self._judged_at)
            self._end_stage(self.stages, rewards.astype(float))
            self._judged_at = step
        if step >= self._warmup_steps:
            self.give_up_trial()

    def give_up_trial(self) -> None:
        """Take the whole range, unless the trial has found a limit."""
        if self.stages is not None:
            self._settle_on(self._bound)

    def _end_stage(self, stages: list[Stage], rewards: ndarray) -> None:
        latest = Stage.of(float(self.limits.max()), rewards)
        stages.append(latest)
        best = max(stages, key=lambda stage: stage.mean)
        # Where each doubling has only cost more, the prize may lie further up.
        has_only_cost = all(one.mean > other.mean for one, other in pairwise(stages))
        if latest.is_ruinous_beside(best) and not has_only_cost:
            self._settle_on(min(latest.limit, max(stages[-2].limit, 2 * best.limit)))
        elif self.is_narrowed:
            self._limit_to(self._growth * latest.limit)
        else:
            self.give_up_trial()

    def _settle_on(self, limit: float) -> None:
        self._limit_to(limit)
        self.stages = None

    def _review(self, actions: ndarray) -> None:
        """Double a limit that the policy presses on, and lift all if it has found no use at all."""
        if self._judged_at < self._warmup_steps:  # a new policy swings from end to end
            return
        encoded = self._codec.encode(actions)[:, self._wide]
        extent = self._codec.extent.copy()
        extent[self._wide] *= np.where(np.mean(encoded > 0.99, axis=0) > _PRESSING, 2, 1)
        if np.mean(encoded < -0.99, axis=0).min() > _IDLE:
            extent[:] = 1
        self._codec.extent = np.minimum(extent, 1)

    def _limit_to(self, limit: float) -> None:
        extent = np.ones(self._codec.size)
        extent[self._wide] = np.minimum(limit / self._codec.high[self._wide], 1)
        self._codec.extent = extent

    def metrics(self) -> dict[str, float]:
        return {RANGE_COLUMN: float(self.limits.max()) if self.is_narrowed else 0.0}

    def describe(self) -> str:
        """The log's line for a change in `RANGE_COLUMN`."""
        if not self.is_narrowed:
            return "Amounts take their whole range again."
        return (
            f"Amounts are kept to {self.limits.max():,.0f} of {self._bound:,.0f}, since larger "
            "ones did harm. The limit doubles when the policy presses on it."
        )

    def state_dict(self) -> dict[str, Any]:
        stages = None if self.stages is None else [list(stage) for stage in self.stages]
        return {"stages": stages, "judged_at": self._judged_at}

    def load_state_dict(self, state: Mapping[str, Any] | None) -> None:
        """With None, there is no trial, and the codec's extent stands."""
        stages = state["stages"] if state else None
        self.stages = None if stages is None else [Stage(*stage) for stage in stages]
        self._judged_at = state["judged_at"] if state else 0


def _wide_amounts(codec: ActionScale) -> ndarray:
    return (codec.low == 0) & (codec.high >= _WIDE)


def _newest(graph: Graph, column: str, count: int) -> ndarray:
    store = graph.store
    ids = np.arange(max(store.next_id - count, store.first_id), store.next_id)
    return graph.read(store.slots(ids))[column]

"""Where an off-policy agent's targets come from. An `em-` agent differs from its twin only here."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from ecmem.errors import InputError
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Batch
from ecmem.memory.hindsight import Hindsight
from ecmem.memory.sampling import SWEEP_BATCH
from ecmem.returns.rules import Estimates, Rule
from ecmem.settings import Settings, changed, setting

_NODES_AT_ONCE = 1024  # a merged memory has a value for each node, and often few of them


class Verdict(NamedTuple):
    values: ndarray  # two estimates [N, 2]
    distance: ndarray | None = None  # of each next action from the policy's [N], if they are given
    bonus: ndarray | None = None  # the part of the values [N] that a successor's return lacks


class Critic(Protocol):
    def __call__(self, next_obs: Any, next_action: Any = None) -> Verdict: ...


@dataclass(frozen=True)
class Targets(Settings, ABC):
    redistribute: bool = setting(False, "Give a late reward to the steps that earned it.")

    @property
    @abstractmethod
    def rule(self) -> Rule: ...

    @property
    def rules(self) -> tuple[Rule, ...]:
        """Those whose mean is learnt."""
        return (self.rule,)

    @property
    def draws_chains(self) -> bool:
        """Whether a target needs only the few steps after its own."""
        return True

    def rows_evaluated(self, rows: int) -> int:
        """The most rows that the critic is given at once, when `rows` targets are drawn."""
        return rows

    @abstractmethod
    def draw(
        self,
        memory: EpisodicMemory,
        rows: int,
        critic: Critic,
        prioritized: bool,
        beta: float,
        hindsight: Hindsight | None = None,
    ) -> Batch:
        """A batch with a fresh `target`: [rows], or [rows, 2] by the twin rule."""

    def sweep(self, memory: EpisodicMemory, critic: Critic) -> None:
        memory._sweep(partial(self.estimates, critic), *self.rules)

    def reach(self, memory: EpisodicMemory, critic: Critic) -> ndarray:
        return memory._reach(partial(self.estimates, critic), *self.rules)

    def estimates(self, critic: Critic, steps: Batch) -> Estimates:
        """What a sweep needs of the critic, for training and for pictures alike."""
        return Estimates(self._values(critic(steps["next_obs"]).values))

    def _values(self, pair: ndarray) -> ndarray:
        return pair if self.rule.value_shape else np.minimum(pair[:, 0], pair[:, 1])


@dataclass(frozen=True)
class NStepTargets(Targets):
    n_step: int = setting(1, "The rewards that are summed before bootstrapping.", least=1)

    @property
    def rule(self) -> Rule:
        return Rule("blend", horizon=self.n_step, blend=1)

    def draw(
        self,
        memory: EpisodicMemory,
        rows: int,
        critic: Critic,
        prioritized: bool,
        beta: float,
        hindsight: Hindsight | None = None,
    ) -> Batch:
        sample = partial(hindsight.sample, memory) if hindsight else memory.sample
        batch = sample(rows, prioritized=prioritized, beta=beta, n_step=self.n_step)
        values = self._values(critic(batch["next_obs"])[0])
        return batch | {"target": batch["reward"] + batch["discount"] * values}


@dataclass(frozen=True)
class SweptTargets(Targets):
    """A sweep of the whole memory before each round of updates."""

    target_rule: str = setting("lean", "one-step, max, blend, lean, twin, or a rule of your own.")
    horizon: int | None = setting(None, "The most rewards that a target looks ahead.", least=1)
    blend: float = setting(
        0.5, "λ of blend; of lean, where the longer return is worse.", least=0, most=1
    )
    rise: float = setting(0.9, "λ of lean, where the longer return is better.", least=0, most=1)
    floor: bool = setting(False, "Keep twin targets at or above the one-step target.")

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.rule  # refuses an unknown one

    @property
    def rule(self) -> Rule:
        return Rule(self.target_rule, self.horizon, self.blend, self.floor, self.rise)

    @property
    def draws_chains(self) -> bool:
        return False

    def rows_evaluated(self, rows: int) -> int:
        return SWEEP_BATCH

    def draw(
        self,
        memory: EpisodicMemory,
        rows: int,
        critic: Critic,
        prioritized: bool,
        beta: float,
        hindsight: Hindsight | None = None,
    ) -> Batch:
        self.sweep(memory, critic)
        return memory.sample(rows, prioritized=prioritized, beta=beta)


@dataclass(frozen=True)
class WindowTargets(SweptTargets):
    """A sweep of only those windows that are about to be learnt from."""

    window: int = setting(50, "The linked steps that are swept together.", least=1)
    trace_width: float | None = setting(
        None,
        "Fade a trace where the stored action is this far from the policy's (RMS, on [-1, 1]).",
        above=0,
    )
    merge: str | None = setting(
        None,
        "exact: join trajectories at equal observations, and sweep in full.",
        choices=("exact",),
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.merge:
            self.rule.require_mergeable()
            if self.trace_width:
                raise InputError("trace_width needs single trajectories; leave it or merge out")

    @property
    def draws_chains(self) -> bool:
        return not self.merge

    def rows_evaluated(self, rows: int) -> int:
        return _NODES_AT_ONCE if self.merge else rows + self.window - 1

    def estimates(self, critic: Critic, steps: Batch) -> Estimates:
        width = self.trace_width
        pair, distance, bonus = critic(steps["next_obs"], steps["next_action"] if width else None)
        trace = None if distance is None else np.exp(-0.5 * (distance / width) ** 2)
        return Estimates(self._values(pair), trace, bonus)

    def draw(
        self,
        memory: EpisodicMemory,
        rows: int,
        critic: Critic,
        prioritized: bool,
        beta: float,
        hindsight: Hindsight | None = None,
    ) -> Batch:
        if self.merge:
            return super().draw(memory, rows, critic, prioritized, beta)
        estimate = partial(self.estimates, critic)
        return memory._sample_windows(
            rows, estimate, self.rule, self.window, prioritized, beta, hindsight
        )


@dataclass(frozen=True)
class TwinSweptTargets(SweptTargets):
    target_rule: str = changed(SweptTargets, "target_rule", "twin")
    floor: bool = changed(SweptTargets, "floor", True)

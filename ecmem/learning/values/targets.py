"""Where an off-policy agent's targets come from. An `em-` agent differs from its twin only here."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy import ndarray

from ecmem.core.actions import ActionCodec, ActionScale
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.core.naming import load_function
from ecmem.core.settings import UNSAVED, Settings, convert, setting
from ecmem.memory.graph import SWEEP_BATCH
from ecmem.memory.sweeping import ValueFunction
from ecmem.policy.base import Observations
from ecmem.returns.rules import Estimates, Rule

AUTO = "auto"  # a setting that the agent may choose, and change as it learns
USUAL_BLEND = 0.5

_NODES_AT_ONCE = 1024  # a merged memory has a value for each node, and often few of them
_REDISTRIBUTE = (
    "Reward redistribution: give a late reward to the steps that earned it. "
    "true chooses how by evidence; or a rival's name, such as even, or a part of your own."
)


class NextValues(NamedTuple):
    """A critic's answer for N next observations.

    Attributes:
        values: each critic's, or each pair's [N, K].
        distance: of each stored next action from the policy's [N], if those were given.
        bonus: the part of the values [N] that a successor's return lacks, such as an entropy.
    """

    values: ndarray
    distance: ndarray | None = None
    bonus: ndarray | None = None


class NextValueFunction(Protocol):
    def __call__(
        self,
        next_obs: Observations,
        next_action: ndarray | None = None,
        next_mask: ndarray | None = None,
    ) -> NextValues: ...


class Drawable(Protocol):
    """What targets are drawn from: an `EpisodicMemory`, one with demonstrations, or shards."""

    def sample(self, n: int, *, prioritized: bool, beta: float, n_step: int) -> Batch:
        """As `EpisodicMemory.sample`."""

    def update_priorities(self, ids: ndarray, priorities: ndarray) -> None:
        """As `EpisodicMemory.update_priorities`."""


@dataclass(frozen=True)
class Targets(Settings):
    """A way to make targets of stored steps, with its settings."""

    redistribute: Any = setting(True, _REDISTRIBUTE)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.redistribute == AUTO:  # as `history` has it
            object.__setattr__(self, "redistribute", True)
        with suppress(InputError):  # or else it names a method, or is one
            flag = convert("redistribute", self.redistribute, bool)
            object.__setattr__(self, "redistribute", flag)

    @property
    def draws_chains(self) -> bool:
        """Whether a target needs only the few steps after its own."""
        return True

    @property
    def merging(self) -> str | None:
        """The `merge` that the memory needs."""
        return None

    @property
    def is_unsaved(self) -> bool:
        """Whether its rule was a function that the run could not store."""
        return False

    @cached_property
    def rule(self) -> Rule:
        """The rule by which a whole sweep would make the same targets."""
        raise NotImplementedError

    def require_suitable(self, actions: ActionCodec, critics: int) -> None:
        """Refuse an algorithm with those actions and so many critics, if they do not suit."""

    def settled(self, blend: float, watkins: bool) -> Self:
        """These targets, with those values for the settings that are "auto"."""
        return self

    def against_noise(self) -> Self:
        """These targets, with the noise guard's values for the settings that are "auto"."""
        return self

    def rows_evaluated(self, rows: int) -> int:
        """The most rows that the critic is given at once, when `rows` targets are drawn."""
        return rows

    def value_fn(self, critic: NextValueFunction) -> ValueFunction:
        """What the memory is swept with, for training and for pictures alike."""
        return lambda next_obs, next_mask=None: self.values_of(critic(next_obs, None, next_mask))

    def values_of(self, found: NextValues) -> ndarray:
        """The least critic's values [N]; for the twin rule, each pair's [N, 2]."""
        return found.values if self.rule.name == "twin" else found.values.min(axis=1)

    def draw(self, memory: Any, rows: int, critic: NextValueFunction, **options: Any) -> Batch:
        """So many steps of a `Drawable`, each with its `target`. `options` are for `sample`."""
        raise NotImplementedError


@dataclass(frozen=True)
class NStep(Targets):
    """target = r₀ + … + γⁿ⁻¹·rₙ₋₁ + γⁿ·min Q'(sₙ)"""

    redistribute: Any = setting(False, _REDISTRIBUTE)
    n_step: int = setting(1, "The rewards that are summed before bootstrapping.", least=1)

    @cached_property
    def rule(self) -> Rule:
        return Rule("blend", horizon=self.n_step, blend=1)

    def draw(self, memory: Any, rows: int, critic: NextValueFunction, **options: Any) -> Batch:
        batch = memory.sample(rows, n_step=self.n_step, **options)
        values = self.value_fn(critic)(batch["next_obs"], batch.get("next_mask"))
        return batch | {"target": batch["reward"] + batch["discount"] * values}


@dataclass(frozen=True)
class Swept(Targets):
    """A sweep of the whole memory before each round. `ecmem.returns.sweeps` has the formula."""

    target_rule: Any = setting(
        "lean", "one-step, max, blend, lean, twin, twin-floor, or a part of your own."
    )
    horizon: int | None = setting(None, "The most rewards that a target looks ahead.", least=1)
    blend: float | Literal["auto"] = setting(
        AUTO,
        "λ of the blend rule, and of the lean rule where the longer return is the worse one. "
        "auto: 0.5, or 0.7 for em-dqn; under the noise guard, the value of `rise`.",
        least=0,
        most=1,
    )
    rise: float = setting(
        0.9, "λ of the lean rule, where the longer return is the better one.", least=0, most=1
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _ = self.rule  # refuses an unknown one

    @property
    def draws_chains(self) -> bool:
        return False

    @property
    def is_unsaved(self) -> bool:
        return self.target_rule == UNSAVED

    @cached_property
    def rule(self) -> Rule:
        rule: Any = "one-step" if self.is_unsaved else self.target_rule
        blend = USUAL_BLEND if isinstance(self.blend, str) else self.blend
        floor = rule == "twin-floor"
        if floor:
            rule = "twin"
        elif not isinstance(rule, str) or ":" in rule:
            rule = load_function("target_rule", rule, "rewards, discounts, values", keywords=True)
        return Rule(rule, horizon=self.horizon, blend=blend, floor=floor, rise=self.rise)

    def require_suitable(self, actions: ActionCodec, critics: int) -> None:
        if self.rule.name == "twin" and critics < 2:
            raise InputError("the twin rule needs two critics; use max, lean or blend, or em-td3")

    def settled(self, blend: float, watkins: bool) -> Self:
        return replace(self, blend=blend) if self.blend == AUTO else self

    def against_noise(self) -> Self:
        leans = self.target_rule == "lean" and not self.merging
        return self.settled(blend=self.rise, watkins=False) if leans else self

    def rows_evaluated(self, rows: int) -> int:
        return SWEEP_BATCH

    def draw(self, memory: Any, rows: int, critic: NextValueFunction, **options: Any) -> Batch:
        relabel = options.pop("relabel", None)
        memory.sweep(self.value_fn(critic), rule=self.rule, relabel=relabel)
        return memory.sample(rows, **options)


@dataclass(frozen=True)
class Windowed(Swept):
    """A sweep of only those windows of steps that are about to be learnt from.

    With v = min Q'(s') and R' the successor's target, the default rule gives

        target = r + γ·((1 - λ)·v + λ·R'),  where λ = rise if R' > v, and else blend.
    """

    window: int = setting(50, "The linked steps that are swept together.", least=1)
    trace_width: float | None = setting(
        None,
        "Fade a trace where the stored action is this far from the policy's (RMS, on [-1, 1]).",
        above=0,
    )
    watkins: bool | Literal["auto"] = setting(
        AUTO,
        "Cut a trace at a discrete action that is not the greedy one, unless merging. "
        "auto: where exploration is by ε, but not under the noise guard.",
    )
    watkins_floor: float = setting(
        0.8, "The share of a trace that a Watkins cut leaves.", least=0, most=1
    )
    cut_slips: bool = setting(
        True, "Make a Watkins cut a whole one where that action ends the episode badly."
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

    @property
    def merging(self) -> str | None:
        return self.merge

    @cached_property
    def rule(self) -> Rule:
        is_watkins = self.watkins is True and not self.trace_width
        return replace(super().rule, cuts_slips=self.cut_slips and is_watkins)

    def require_suitable(self, actions: ActionCodec, critics: int) -> None:
        super().require_suitable(actions, critics)
        if self.watkins is True and isinstance(actions, ActionScale):
            raise InputError("watkins would cut every trace of continuous actions; use trace_width")

    def settled(self, blend: float, watkins: bool) -> Self:
        targets = super().settled(blend, watkins)
        return replace(targets, watkins=watkins) if self.watkins == AUTO else targets

    def rows_evaluated(self, rows: int) -> int:
        return _NODES_AT_ONCE if self.merge else rows + self.window - 1

    def value_fn(self, critic: NextValueFunction) -> ValueFunction:
        cuts_traces = self.trace_width or (self.watkins is True and not self.merge)

        def estimate(
            next_obs: Observations, next_action: ndarray, next_mask: ndarray | None = None
        ) -> Estimates:
            found = critic(next_obs, next_action if cuts_traces else None, next_mask)
            return Estimates(self.values_of(found), self._trace(found.distance), found.bonus)

        return estimate

    def draw(self, memory: Any, rows: int, critic: NextValueFunction, **options: Any) -> Batch:
        value_fn = self.value_fn(critic)
        return memory.sample_targets(rows, value_fn, window=self.window, rule=self.rule, **options)

    def _trace(self, distance: ndarray | None) -> ndarray | None:
        """The factor [N] on λ, from each next action's distance [N] to the greedy one."""
        if distance is None:
            return None
        if self.trace_width:
            return np.exp(-0.5 * (distance / self.trace_width) ** 2)
        return np.where(distance == 0, 1.0, self.watkins_floor)  # Watkins's Q(λ), softened


BY_NAME: dict[str, type[Targets]] = {"n-step": NStep, "swept": Swept, "windows": Windowed}

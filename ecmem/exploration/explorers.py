"""Explorers: what an agent does in place of its policy's greedy action.

An explorer has its own settings, state and metrics. It turns the policy's distribution over
actions into the one that the agent draws from.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.actions import ActionScale, extent_of
from ecmem.core.annealing import AnnealingSettings
from ecmem.core.batches import Batch
from ecmem.core.settings import Settings, setting
from ecmem.exploration.search import Search
from ecmem.memory.graph import Graph
from ecmem.policy.base import Observations, Policy, count_rows
from ecmem.policy.distributions import Distribution, EpsilonGreedy, Noisy, Opaque, Uniform
from ecmem.policy.sequential import InTurn

SEARCH_COLUMN = "exploration_search"

# Where flailing costs more than staying alive pays, full force alone would teach an agent to fall.
_WARMUP_FORCES = 1.0, 0.2, 0.6, 0.1, 0.4
_STEPS_PER_FORCE = 100


class Situation(NamedTuple):
    """A policy, with the arguments of one call to it, at the agent's `step`."""

    policy: Policy
    obs: Observations
    state: ndarray | None
    mask: ndarray | None
    rng: np.random.Generator
    step: int

    @property
    def rows(self) -> int:
        return count_rows(self.obs)

    def distribution(self) -> Distribution:
        """The policy's own distribution, before any exploring."""
        return self.policy.distribution(self.obs, self.state, self.mask, self.rng)


class Explorer:
    """Takes random actions during the warm-up, and then draws from the policy.

    Attributes:
        warm_started: whether the policy came from an earlier run, and so needs no warm-up.
        guided: whether something else leads the agent to rewards, such as a bonus or an expert.
    """

    Config: ClassVar[type[Settings]] = Settings
    uses_epsilon: ClassVar[bool] = False

    def __init__(self, config: Settings, warmup_steps: int) -> None:
        self.config = config
        self.warmup_steps = warmup_steps
        self.warm_started = False
        self.guided = False

    def warming_up(self, step: int) -> bool:
        return step < self.warmup_steps and not self.warm_started

    def acts_at_random(self, step: int) -> bool:
        """Whether that step's action is random, whatever the policy or a user's part would do."""
        return self.warming_up(step)

    def distribution(self, now: Situation) -> Distribution:
        """The one that the agent draws its actions from."""
        if self.acts_at_random(now.step):
            return self.random_actions(now)
        return self.perturbed(now)

    def random_actions(self, now: Situation) -> Distribution:
        return Uniform(now.policy.codec, now.rows, now.mask)

    def perturbed(self, now: Situation) -> Distribution:
        """The distribution after the warm-up: the policy's, with this explorer's noise."""
        return now.distribution()

    def learn(self, drawn: Batch, graph: Graph, step: int, gamma: float) -> None:
        """Be shown the steps that a round of updates has drawn from that memory."""

    def metrics(self, step: int) -> dict[str, float]:
        """Its columns of progress.csv."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        return {"warm_started": self.warm_started}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.warm_started = state["warm_started"]

    def keep_up_with(self, state: Mapping[str, Any]) -> None:
        """On a worker: take what the learner has decided, from its explorer's `state_dict`."""
        self.warm_started = state["warm_started"]


class PolicyAlone(Explorer):
    """Draws from the policy from the first step on, as on-policy agents must."""

    def random_actions(self, now: Situation) -> Distribution:
        return now.distribution()


@dataclass(frozen=True)
class NoiseSettings(Settings):
    exploration_noise: float = setting(
        0.1, "The standard deviation of the noise on actions.", least=0
    )


class ActionNoise(Explorer):
    """Adds Gaussian noise to continuous actions, on their scale of -1 to 1."""

    Config: ClassVar[type[Settings]] = NoiseSettings
    config: NoiseSettings

    def perturbed(self, now: Situation) -> Distribution:
        codec = now.policy.codec
        if not isinstance(codec, ActionScale):
            return now.distribution()
        return Noisy(now.distribution(), self.deviation(now.step), codec)

    def deviation(self, step: int) -> float:
        """The noise's standard deviation at that step."""
        return self.config.exploration_noise


@dataclass(frozen=True)
class SearchSettings(AnnealingSettings, NoiseSettings):
    exploration_noise: float = setting(
        0.2, "The standard deviation of the noise on actions.", least=0
    )
    gentle_warmup: bool = setting(True, "Warm up with small random actions as well as large.")
    search: bool = setting(
        True,
        "Hold random actions while all rewards are alike and no bonus or expert guides the agent.",
    )


class NoiseAndSearch(ActionNoise):
    """Action noise, which gives way to a `Search` while the rewards show nothing to learn from."""

    Config = SearchSettings
    config: SearchSettings

    def __init__(self, config: SearchSettings, warmup_steps: int) -> None:
        super().__init__(config, warmup_steps)
        self.search = Search()

    @property
    def may_search(self) -> bool:
        return self.config.search and not (self.guided or self.warm_started)

    def deviation(self, step: int) -> float:
        return self.config.exploration_noise * math.sqrt(self.config.annealed_share(step))

    def acts_at_random(self, step: int) -> bool:
        return self.search.on or self.warming_up(step)

    def random_actions(self, now: Situation) -> Distribution:
        codec = now.policy.codec
        assert isinstance(codec, ActionScale)
        if self.search.on:
            held = [self.search.action(codec.size, now.rng) for _ in range(now.rows)]
            return Opaque(np.reshape(held, (now.rows, codec.size)))
        is_narrowed = extent_of(codec) is not None  # and so is gentle already
        if is_narrowed or not self.config.gentle_warmup:
            return super().random_actions(now)
        force = _WARMUP_FORCES[now.step // _STEPS_PER_FORCE % len(_WARMUP_FORCES)]
        return Opaque(force * codec.draw(now.rows, None, now.rng))

    def learn(self, drawn: Batch, graph: Graph, step: int, gamma: float) -> None:
        if self.may_search:
            self.search.learn(drawn, graph, step, gamma)

    def metrics(self, step: int) -> dict[str, float]:
        return {SEARCH_COLUMN: float(self.search.on)} if self.config.search else {}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"search": asdict(self.search)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        super().load_state_dict(state)
        self.search = Search(**state.get("search", {})) if self.may_search else Search()

    def keep_up_with(self, state: Mapping[str, Any]) -> None:
        super().keep_up_with(state)
        self.search.on = Search(**state.get("search", {})).on


@dataclass(frozen=True)
class EpsilonSettings(Settings):
    epsilon: float = setting(0.05, "ε: the chance of a random action, in the end.", least=0, most=1)
    epsilon_steps: int = setting(
        25_000, "Steps after warm-up in which ε falls from 1 to epsilon.", least=1
    )


class EpsilonDecay(Explorer):
    """ε-greedy, where ε is 1 during the warm-up and then falls in a straight line."""

    Config = EpsilonSettings
    uses_epsilon = True
    config: EpsilonSettings

    def epsilon(self, step: int) -> float:
        final = self.config.epsilon
        if self.warm_started:
            return final
        falling = 1 - (1 - final) * (step - self.warmup_steps) / self.config.epsilon_steps
        return min(max(final, falling), 1.0)

    def distribution(self, now: Situation) -> Distribution:
        by_value = now.distribution()
        assert isinstance(by_value, EpsilonGreedy | InTurn)
        by_value.epsilon = self.epsilon(now.step)
        return by_value

    def metrics(self, step: int) -> dict[str, float]:
        return {"exploration_epsilon": self.epsilon(step)}


class NoisyLayers(EpsilonDecay):
    """Random actions during the warm-up alone. Then the noise in the network's weights explores."""

    uses_epsilon = False

    def epsilon(self, step: int) -> float:
        return float(self.warming_up(step))


def describe_search(on: bool) -> str:
    """The log's line for a change in `SEARCH_COLUMN`."""
    if on:
        return "The search is on: all rewards are alike, so random actions are held for a while."
    return "The search is off: the policy acts."

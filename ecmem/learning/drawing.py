"""What an off-policy round draws its rows from. It is handed the critic, and knows no agent."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import ActionCodec
from ecmem.core.batches import Batch, rows_of
from ecmem.core.errors import require_finite
from ecmem.core.masks import allowed
from ecmem.core.settings import Settings
from ecmem.exploration.policy import UsersExploration
from ecmem.learning.algorithm import Algorithm
from ecmem.learning.config import OffPolicyConfig
from ecmem.learning.values.bound import ValueBound
from ecmem.learning.values.deadline import Deadline
from ecmem.learning.values.noise_guard import NoiseGuard
from ecmem.learning.values.scale import ValueScale
from ecmem.learning.values.targets import Drawable, NextValues, Targets
from ecmem.memory.episodic import EpisodicMemory, RelabelFunction
from ecmem.memory.hindsight import Hindsight
from ecmem.memory.sweeping import ValueFunction
from ecmem.networks.xla import InChunks
from ecmem.policy.base import Observations
from ecmem.returns.rules import Rule

MIN_PRIORITY = 1e-3

_STATES_AT_ONCE = 128


class Critic:
    """An algorithm's values, in rewards, at the environment's own observations and actions.

    Args:
        algorithm: whose `next_values` it runs.
        of_steps: `Algorithm.critique` of a batch of stored steps.
        scale: of the networks' outputs.
        bound: on the values, if there is one.
        usual_rows: the size of batch that it is compiled for.

    Attributes:
        deadline: if the observations show one, at which the value is 0.
    """

    def __init__(
        self,
        algorithm: Algorithm,
        of_steps: Callable[[Batch], Batch],
        scale: ValueScale,
        bound: ValueBound | None,
        usual_rows: int,
    ) -> None:
        self.of_steps = of_steps
        self.deadline: Deadline | None = None
        space = algorithm.make.agent.observation_space
        has_noise = type(algorithm).target_noise is not Algorithm.target_noise
        # States repeat, and so each is valued once, unless every row has a noise of its own.
        self._counts_states = isinstance(space, spaces.Discrete) and not has_noise
        if self._counts_states:
            usual_rows = min(usual_rows, _STATES_AT_ONCE)
        self.next_values = InChunks(algorithm.next_values, usual_rows, algorithm.make.device)
        self._masked_values = InChunks(algorithm.masked_values, usual_rows, algorithm.make.device)
        self._algorithm = algorithm
        self._scale = scale
        self._bound = bound

    def __call__(
        self,
        next_obs: Observations,
        next_action: ndarray | None = None,
        next_mask: ndarray | None = None,
    ) -> NextValues:
        algorithm = self._algorithm
        if self._counts_states:
            found = self._of_distinct_rows(np.asarray(next_obs), next_mask)
        else:
            found = self._of_rows(next_obs, next_mask)

        scale = np.float32(self._scale.target)
        values = require_finite("a value", found["values"]) * scale
        bonus = found["bonus"] * scale if "bonus" in found else None
        if self.deadline:
            goes_on = ~self.deadline.is_reached(algorithm.make.agent.observation_space, next_obs)
            values = values * goes_on[:, None]
        if self._bound:
            values = self._bound.cap(values)
        distance = None
        if next_action is not None:
            codec = algorithm.actions
            distance = codec.distance(found["action"], codec.encode(next_action))
        return NextValues(values, distance, bonus)

    def _of_rows(self, next_obs: Observations, next_mask: ndarray | None) -> Batch:
        algorithm = self._algorithm
        features = algorithm.make.encoder(next_obs)
        noise = algorithm.target_noise(len(features))
        algorithm.make.wait()
        if next_mask is None:
            return self.next_values(features, noise)
        return self._masked_values(features, noise, allowed(next_mask))

    def _of_distinct_rows(self, states: ndarray, masks: ndarray | None) -> Batch:
        _, firsts, of_row = np.unique(states, return_index=True, return_inverse=True)
        if masks is None:
            return rows_of(self._of_rows(states[firsts], None), of_row)
        if np.array_equal(masks[firsts][of_row], masks):
            return rows_of(self._of_rows(states[firsts], masks[firsts]), of_row)
        return self._of_rows(states, masks)


@dataclass
class Bootstrap:
    """All that makes targets of stored steps."""

    config: OffPolicyConfig
    noise_guard: NoiseGuard
    critic: Critic
    relabel: RelabelFunction | None
    hindsight: Hindsight | None = None

    @property
    def targets(self) -> Targets:
        return self.noise_guard.targets

    @property
    def value_fn(self) -> ValueFunction:
        return self.targets.value_fn(self.critic)

    def draw(self, memory: Drawable, rows: int, recent: int = 0) -> Batch:
        """Draw so many steps, value their next observations, and give each its `target`."""
        options: dict[str, Any] = {
            "prioritized": self.config.prioritized,
            "beta": self.config.priority_beta,
        }
        if recent:
            options["recent"] = recent
        if self.hindsight:
            options["hindsight"] = self.hindsight
        if self.relabel:
            options["relabel"] = self.relabel
        return self.targets.draw(memory, rows, self.critic, **options)


class Experience(NamedTuple):
    """What a round learns from.

    Attributes:
        memory: the agent's own, or its shards.
        demonstrations: a memory of them, if the agent keeps any apart.
        updates: the numbers of the round's updates.
        recent: how many of the memory's newest steps get half of the draws.
    """

    memory: Any
    demonstrations: Any
    updates: range
    recent: int = 0


class Replay:
    """Draws from the agent's own memory. Subclasses draw from demonstrations, or by neighbours."""

    Config: ClassVar[type[Settings]] = Settings
    demonstrated: ClassVar[bool] = False
    learns_rewards: ClassVar[bool] = True
    takes_hindsight: ClassVar[bool] = True
    default_workers: ClassVar[int] = 0
    pretrain_updates = 0
    shard_count = 0

    def __init__(self, config: Any, bootstrap: Bootstrap) -> None:
        self.config = config
        self.bootstrap = bootstrap

    def draw(self, stored: Experience, rows: int) -> Batch:
        """So many steps, each with its `target` and its importance `weight`."""
        return self.bootstrap.draw(stored.memory, rows, stored.recent)

    def prioritize(self, stored: Experience, batch: Batch, errors: ndarray) -> None:
        """Set the priorities of a batch's steps from their `errors` [N]."""
        stored.memory.update_priorities(batch["id"], errors + MIN_PRIORITY)

    def sweep(self, memory: EpisodicMemory, value_fn: ValueFunction) -> None:
        """Bring all of that memory's targets up to date."""
        memory.sweep(value_fn, rule=self.whole_rule(), relabel=self.bootstrap.relabel)

    def whole_rule(self) -> Rule:
        """The rule by which a sweep makes the targets that `draw` does."""
        return self.bootstrap.targets.rule

    def prepare(self, demonstrations: EpisodicMemory) -> None:
        """Be given the demonstrations once, when they are new."""

    def exploration(
        self, actions: ActionCodec, worker: int, workers: int
    ) -> UsersExploration | None:
        """How that one of so many workers explores, if it has a way of its own."""
        return None

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        """On a worker: extra columns for the steps that it has just taken."""
        return {}

"""How a learner's algorithm acts: by the `Policy` that it designs, or by its own `act`."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem import migrations
from ecmem.core.actions import set_extent
from ecmem.core.batches import rows_of
from ecmem.core.encoders import ObservationEncoder
from ecmem.core.naming import require_members
from ecmem.exploration.explorers import Explorer, Situation
from ecmem.exploration.policy import ExploringPolicy
from ecmem.learning import weights
from ecmem.learning.agent import ActsByPolicy, Agent
from ecmem.learning.algorithm import Algorithm
from ecmem.learning.config import LearnerConfig
from ecmem.learning.history import History
from ecmem.learning.recipe import Recipe
from ecmem.memory.episodic import EpisodicMemory
from ecmem.policy.base import Observations, Policy, count_rows
from ecmem.policy.distributions import Distribution, Opaque
from ecmem.policy.network import ActingNetwork, NetworkPolicy
from ecmem.policy.perceptron import NumpyPerceptron

ACTION_EXTENT = "action_extent"  # in a learner's state

_CODEC_MEMBERS = "space", "encode", "decode", "draw", "uniform_prob", "obey", "distance"


class AlgorithmPolicy(Policy):
    """The policy of an algorithm that has its own `act`, which takes one observation at a time.

    That `act` reads its mask from the algorithm, so threads take turns by `lock`.
    """

    def __init__(
        self, algorithm: Algorithm, network: ActingNetwork | None, lock: "threading.RLock"
    ) -> None:
        self.algorithm = algorithm
        self.network = network
        self.encoder = algorithm.make.encoder
        self.codec = algorithm.actions
        require_members("the algorithm's actions", self.codec, _CODEC_MEMBERS)
        self._lock = lock
        blank = algorithm.make.agent.memory.graph.blank(1)
        self._no_actions = self.codec.encode(blank["action"])[:0]

    def distribution(
        self,
        obs: Observations,
        state: ndarray | None,
        mask: ndarray | None,
        rng: np.random.Generator | None,
    ) -> Distribution:
        actions = []
        with self._lock:
            for row in range(count_rows(obs)):
                self.algorithm.mask = None if mask is None else mask[row]
                one = rows_of(obs, slice(row, row + 1))
                actions.append(self.algorithm.act(self._output, one, rng is not None))
        if not actions:
            return Opaque(self._no_actions)
        # `act` may give one number as a scalar, or as an array.
        encoded = np.reshape(actions, (len(actions), *self._no_actions.shape[1:]))
        return Opaque(encoded if mask is None else self.codec.obey(encoded, mask, rng))

    def _output(
        self, obs: Observations, noise: ndarray | None = None, extra: ndarray | None = None
    ) -> ndarray:
        assert self.network, "the algorithm has no policy network"
        inputs = self.encoder.as_floats(obs)
        if extra is not None:
            inputs = np.concatenate([inputs, extra[None]], axis=1)
        return self.network(inputs, noise)[0]


class AlgorithmsOwn(Explorer):
    """Leaves exploring to the algorithm: to its `act`, and in a warm-up to its `random_action`."""

    def random_actions(self, now: Situation) -> Distribution:
        policy = now.policy
        if now.mask is not None or not isinstance(policy, AlgorithmPolicy) or not now.rows:
            return super().random_actions(now)
        return Opaque(np.array([policy.algorithm.random_action() for _ in range(now.rows)]))


def acts_in_numpy(recipe: Recipe, action_space: spaces.Space) -> bool:
    """Whether an `ActingCopy` can stand in for that agent's greedy policy."""
    config = recipe.config
    if not isinstance(config, LearnerConfig) or config.policy_network or config.critic_network:
        return False
    return recipe.design_policy(action_space) is not None


class ActingCopy(ActsByPolicy, Agent):
    """A learner's policy and explorer alone, which need no TensorFlow. It never learns.

    Workers act by one, and so does a run that has been opened from its folder.
    """

    config: LearnerConfig

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        recipe: Recipe,
        seed: int,
        frame_stack: int = 1,
    ) -> None:
        self.recipe = recipe
        super().__init__(
            observation_space,
            action_space,
            seed=seed,
            frame_stack=frame_stack,
            config=recipe.config,
        )
        design = recipe.design_policy(self.action_space)
        assert design
        assert recipe.explorer
        self.head = design.head
        self.encoder = ObservationEncoder(self.observation_space, self.config.convolutions)
        architecture = design.architecture(self.encoder, self.config.hidden)
        self._current = NumpyPerceptron(architecture)
        self._greedy = NumpyPerceptron(architecture)
        self.policy = ExploringPolicy(
            greedy=NetworkPolicy(design, self.encoder, self._greedy),
            current=NetworkPolicy(design, self.encoder, self._current),
            explorer=recipe.explorer.make(self.config.warmup_steps),
            clock=self,
        )
        self.history = History(self, partial(ActingCopy, seed=seed))

    @classmethod
    def for_worker(
        cls, recipe: Recipe, *both: spaces.Space, seed: int, memory_size: int
    ) -> "ActingCopy":
        """One whose memory holds a chunk of steps, in RAM."""
        config = replace(recipe.config, memory_size=memory_size, memory_dir=None)
        return cls(*both, recipe=replace(recipe, config=config, targets=None), seed=seed)

    def make_memory(self, **options: Any) -> EpisodicMemory:
        return super().make_memory(**self.recipe.memory_options, **options)

    def update(self) -> dict[str, float]:
        return {}

    def load_acting_state(self, state: dict[str, Any]) -> None:
        """Explore as the learner does whose `exploring_state` this is."""
        self.encoder.load_state_dict(state["encoder"])
        set_extent(self.head.codec, state.get(ACTION_EXTENT))
        self._current.load(state["weights"])
        self.policy.explorer.keep_up_with(state["exploration"])
        self.history.load_acting_state(state.get("history"))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Act as the learner does whose `state_dict` this is."""
        state = migrations.learner(state)
        super().load_state_dict(state)
        self.encoder.load_state_dict(state["encoder"])
        set_extent(self.head.codec, state.get(ACTION_EXTENT))
        self.head.load_state_dict(state)
        self.policy.explorer.load_state_dict(state["exploration"])
        saved: Mapping[str, ndarray] = state["weights"]
        averaged = f"{weights.AVERAGE_POLICY}/0" in saved
        greedy_key = weights.AVERAGE_POLICY if averaged else weights.POLICY
        shapes = self._current.architecture.shapes()
        self._current.load(weights.packed(saved, weights.POLICY, shapes))
        self._greedy.load(weights.packed(saved, greedy_key, shapes))
        if state.get(weights.LAGGED) is not None:
            self._current.load(state[weights.LAGGED])
        self.history.load_state_dict(state.get("history"))

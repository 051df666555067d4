"""The `Policy` of what was learnt from a log."""

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import ActionCodec, Choices
from ecmem.core.features import flatten
from ecmem.logs.methods.chooser import ranked
from ecmem.logs.methods.learner import Learnt
from ecmem.logs.methods.levels import Levels
from ecmem.logs.stored import allowed_levels, as_numbers
from ecmem.policy.base import Observations, Policy
from ecmem.policy.distributions import EpsilonGreedy

_EPSILON = 0.1  # the chance of a random action, where it is asked not to be deterministic


class LogPolicy(Policy):
    """Takes the supported level with the best effect. It explores only among supported ones.

    Where its chooser draws, so does a greedy call: from fresh entropy, unless it has a `seed`.
    """

    def __init__(
        self,
        learnt: Learnt,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        seed: int | None = None,
    ) -> None:
        self._draws_from = None if seed is None else np.random.default_rng(seed)
        self.learnt = learnt
        self.observation_space = observation_space
        if learnt.levels.continuous:
            self.codec = LevelCodec(learnt.levels, action_space)
        else:
            self.codec = Choices(action_space)

    def distribution(
        self,
        obs: Observations,
        state: ndarray | None,
        mask: ndarray | None,
        rng: np.random.Generator | None,
    ) -> EpsilonGreedy:
        chooser = self.learnt.memoryless if state is None else self.learnt.chooser
        inputs = self.inputs(obs, state)
        supported, chances = chooser.support(inputs)
        allowed = allowed_levels(self.codec.space, self.learnt.levels, len(inputs), mask)
        options = allowed & supported
        options = np.where(options.any(axis=1, keepdims=True), options, allowed)
        scores = chooser.scores(inputs, self._draws_from if rng is None else rng)
        return EpsilonGreedy(ranked(scores, supported, chances), options, _EPSILON)

    def initial_state(self, rows: int) -> ndarray | None:
        if not self.learnt.uses_history:
            return None
        return np.zeros((rows, self.learnt.history.size))

    def next_state(self, state: ndarray, obs: Observations, encoded: ndarray) -> ndarray:
        return self.learnt.history.after(state, flatten(self.observation_space, obs), encoded)

    def inputs(self, obs: Observations, state: ndarray | None) -> ndarray:
        """What its models read, [N, D + S]. With no state, that part is zeros."""
        flat = flatten(self.observation_space, obs)
        if state is None:
            state = np.zeros((len(flat), self.learnt.history.size))
        return np.concatenate([flat, state], axis=1, dtype=np.float32)


class LevelCodec(ActionCodec):
    """The codec of a `Box` as an index among some levels of it."""

    def __init__(self, levels: Levels, space: spaces.Space) -> None:
        self._levels = levels
        self._space = space

    @property
    def space(self) -> spaces.Space:
        return self._space

    def encode(self, actions: ndarray) -> ndarray:
        return self._levels.nearest(as_numbers(self._space, actions))

    def decode(self, encoded: ndarray) -> ndarray:
        amounts = self._levels.values[encoded].astype(self._space.dtype)
        return amounts.reshape(*np.shape(encoded), *(self._space.shape or ()))

    def draw(self, rows: int, mask: ndarray | None, rng: np.random.Generator) -> ndarray:
        return rng.integers(len(self._levels), size=rows)

    def uniform_prob(self, rows: int, mask: ndarray | None) -> ndarray:
        return np.full(rows, 1 / len(self._levels))

    def obey(self, encoded: ndarray, mask: ndarray, rng: np.random.Generator | None) -> ndarray:
        return encoded  # a Box has no discrete part

    def distance(self, one: ndarray, other: ndarray) -> ndarray:
        return (one != other).astype(float)

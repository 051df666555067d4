"""An agent's whole `Policy`: the greedy one, and the one that explores."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.fields import SpaceFields
from ecmem.core.naming import load_function
from ecmem.exploration.explorers import Explorer, Situation
from ecmem.policy.base import Decision, Observations, Policy
from ecmem.policy.calls import action_at, observation_at
from ecmem.policy.distributions import Distribution, Opaque

UsersExploration = Callable[[Any, Any, int, np.random.Generator], Any]


class Clock(Protocol):
    steps: int


class ExploringPolicy(Policy):
    """Called with no `rng` it is `greedy`, and with one it is `current` under the explorer.

    Attributes:
        greedy: the policy that is evaluated, whose weights may be an average.
        current: the one that is being learnt.
        explorer: decides how it explores.
        custom: the user's `exploration`, which takes the explorer's place after the warm-up.
    """

    def __init__(
        self,
        greedy: Policy,
        current: Policy,
        explorer: Explorer,
        clock: Clock,
        custom: UsersExploration | None = None,
    ) -> None:
        self.greedy = greedy
        self.current = current
        self.explorer = explorer
        self.custom = custom
        self.codec = greedy.codec
        self._clock = clock

    def __call__(
        self,
        obs: Observations,
        state: ndarray | None = None,
        mask: ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> Decision:
        if rng is None:
            return self.greedy(obs, state, mask)
        if self.custom is None or self.explorer.acts_at_random(self._clock.steps):
            return super().__call__(obs, state, mask, rng)
        actions = self._custom_actions(self.custom, obs, self.current(obs, state, mask), rng)
        encoded = self.codec.encode(actions)
        if mask is not None:
            encoded = self.codec.obey(encoded, mask, rng)
            actions = self.codec.decode(encoded)
        if state is not None:
            state = self.next_state(state, obs, encoded)
        return Decision(actions, state, encoded, Opaque(encoded))

    def distribution(
        self,
        obs: Observations,
        state: ndarray | None,
        mask: ndarray | None,
        rng: np.random.Generator | None,
    ) -> Distribution:
        if rng is None:
            return self.greedy.distribution(obs, state, mask, None)
        now = Situation(self.current, obs, state, mask, rng, self._clock.steps)
        return self.explorer.distribution(now)

    def initial_state(self, rows: int) -> ndarray | None:
        return self.greedy.initial_state(rows)

    def next_state(self, state: ndarray, obs: Observations, encoded: ndarray) -> ndarray | None:
        return self.greedy.next_state(state, obs, encoded)

    def describe_history(self) -> str:
        return self.greedy.describe_history()

    def _custom_actions(
        self,
        custom: UsersExploration,
        obs: Observations,
        greedy: Decision,
        rng: np.random.Generator,
    ) -> Any:
        """What the user's function makes of each greedy action: checked, and within the bounds."""
        space = self.codec.space
        chosen = []
        for row in range(len(greedy.encoded)):
            action = action_at(greedy.action, row)
            result = custom(action, observation_at(obs, row), self._clock.steps, rng)
            chosen.append(copy.deepcopy(result))  # it may write its next result over this one
        return _within_bounds(SpaceFields("exploration's result", space).batch_of(chosen), space)


def _within_bounds(actions: Any, space: spaces.Space) -> Any:
    """A batch of that space's actions, with each amount clipped to its `Box`."""
    if isinstance(space, spaces.Dict):
        return {key: _within_bounds(actions[key], part) for key, part in space.items()}
    return np.clip(actions, space.low, space.high) if isinstance(space, spaces.Box) else actions


def load_exploration(value: object) -> UsersExploration | None:
    """The function that the setting `exploration` stands for, if any."""
    return load_function("exploration", value, "action, obs, step, rng", {"greedy": _greedy})


def _greedy(action: Any, obs: Any, step: int, rng: np.random.Generator) -> Any:
    return action

"""The policy of an agent that has a history."""

import numpy as np
from numpy import ndarray

from ecmem.history.past import Tracker
from ecmem.policy.base import Observations, Policy
from ecmem.policy.distributions import Distribution


class Remembering(Policy):
    """Acts by `informed` where it is given a state, and by `memoryless` where it is not.

    Attributes:
        memoryless: a policy of the environment's observations.
        informed: a policy of what the `tracker` shows.
    """

    def __init__(self, memoryless: Policy, informed: Policy, tracker: Tracker) -> None:
        self.memoryless = memoryless
        self.informed = informed
        self.tracker = tracker
        self.codec = memoryless.codec
        self._words = tracker.describe()

    def distribution(
        self,
        obs: Observations,
        state: ndarray | None,
        mask: ndarray | None,
        rng: np.random.Generator | None,
    ) -> Distribution:
        if state is None:
            return self.memoryless.distribution(obs, None, mask, rng)
        return self.informed.distribution(self.tracker.shown(state, obs), None, mask, rng)

    def initial_state(self, rows: int) -> ndarray:
        return self.tracker.initial(rows)

    def next_state(self, state: ndarray, obs: Observations, encoded: ndarray) -> ndarray:
        return self.tracker.after(state, obs, self.codec.decode(encoded))

    def describe_history(self) -> str:
        return self._words

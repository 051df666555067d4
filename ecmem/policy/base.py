"""The `Policy`: from observations to actions. Everything that acts does so through one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.actions import ActionCodec
from ecmem.core.batches import Batch, leaves_of
from ecmem.policy.distributions import Deterministic, Distribution

Observations = ndarray | Batch  # [N, ...]; of a `Dict` or `Tuple` space, a dict of such arrays


@dataclass
class Decision:
    """A policy's answer for a batch of N observations.

    Attributes:
        action: the environment's actions [N, ...]; of a `Dict` or a `Tuple`, a dict of such.
        state: what the policy remembers [N, S], for its next call; None if it remembers nothing.
        encoded: the same actions, as the policy's codec has them.
        distribution: what they were drawn from.
    """

    action: Any
    state: ndarray | None
    encoded: ndarray
    distribution: Distribution

    @property
    def prob(self) -> ndarray:
        """Each action's probability or density [N]: 1 if it was greedy, and NaN if unknown."""
        return self.distribution.prob(self.encoded)


class Policy(ABC):
    """Maps `(obs, state, mask)` to a `Decision`, for a whole batch.

    A call changes nothing in the policy, so threads may share one. A subclass sets `codec` and
    gives `distribution`. One that remembers also gives `initial_state` and `next_state`.
    """

    codec: ActionCodec

    def __call__(
        self,
        obs: Observations,
        state: ndarray | None = None,
        mask: ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> Decision:
        """Decide for a batch that has been checked against the spaces.

        Args:
            obs: N observations.
            state: from the last decisions [N, S], or from `initial_state`. With None, the policy
                acts on the observations alone.
            mask: the options that are allowed [N, M], or None if all are.
            rng: draws the actions. With None they are greedy.
        """
        distribution = self.distribution(obs, state, mask, rng)
        if rng is None:
            encoded = distribution.mode()
            distribution = Deterministic(encoded)
        else:
            encoded = distribution.sample(rng)
        if state is not None:
            state = self.next_state(state, obs, encoded)
        return Decision(self.codec.decode(encoded), state, encoded, distribution)

    @abstractmethod
    def distribution(
        self,
        obs: Observations,
        state: ndarray | None,
        mask: ndarray | None,
        rng: np.random.Generator | None,
    ) -> Distribution:
        """Over the allowed actions. `rng` is for any noise inside, and None if greedy."""

    def initial_state(self, rows: int) -> ndarray | None:
        """The state [rows, S] at the start of an episode; None if it remembers nothing."""
        return None

    def next_state(self, state: ndarray, obs: Observations, encoded: ndarray) -> ndarray | None:
        """The state [N, S] once those encoded actions have been taken at those observations."""
        return None

    def describe_history(self) -> str:
        """What its state remembers, in words; empty if nothing."""
        return ""


def count_rows(obs: Observations) -> int:
    """The N of a batch of observations."""
    return len(leaves_of(obs)[0])

"""Heads: from a network's output [N, outputs] to a distribution over actions."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import ActionCodec, ActionScale, Choices, Switches
from ecmem.core.masks import masked
from ecmem.policy import distributions
from ecmem.policy.distributions import Distribution, gaussian_parameters


class Head(ABC):
    """The last step of a `NetworkPolicy`.

    Attributes:
        codec: of the actions.
        outputs: the width of the network's output.
        weight_shapes: those of any weights of its own, which are learnt and kept as the network's.
    """

    codec: ActionCodec
    outputs: int
    weight_shapes: Mapping[str, tuple[int, ...]] = MappingProxyType({})

    @abstractmethod
    def __call__(self, output: ndarray, mask: ndarray | None) -> Distribution:
        """The distribution over the actions that `mask` [N, M] allows."""

    def with_weights(
        self, output: ndarray, mask: ndarray | None, weights: dict[str, ndarray]
    ) -> Distribution:
        """The same, for a head that has `weight_shapes`."""
        raise NotImplementedError("this head has no weights")

    def load_state_dict(self, state: Mapping[str, Any]) -> None:  # noqa: B027
        """Take from an agent's `state_dict` what the head has learnt itself, if anything."""


class TanhHead(Head):
    """The action is tanh of the output, as in DDPG. Outputs beyond the action's are left out."""

    codec: ActionScale

    def __init__(self, space: spaces.Space, outputs_per_action: int = 1) -> None:
        self.codec = ActionScale(space)
        self.outputs = outputs_per_action * self.codec.size

    def __call__(self, output: ndarray, mask: ndarray | None) -> Distribution:
        return distributions.Deterministic(np.tanh(output[:, : self.codec.size]))


class SquashedGaussianHead(TanhHead):
    """The output is a Gaussian's means and then its deviations, before tanh, as in SAC."""

    def __init__(self, space: spaces.Space) -> None:
        super().__init__(space, outputs_per_action=2)

    def __call__(self, output: ndarray, mask: ndarray | None) -> Distribution:
        return distributions.SquashedGaussian(*gaussian_parameters(output), self.codec)


class ClippedGaussianHead(Head):
    """The output is a Gaussian's means and then its deviations. Draws are clipped, as in PPO."""

    codec: ActionScale

    def __init__(self, space: spaces.Space) -> None:
        self.codec = ActionScale(space)
        self.outputs = 2 * self.codec.size

    def __call__(self, output: ndarray, mask: ndarray | None) -> Distribution:
        return distributions.ClippedGaussian(*gaussian_parameters(output), self.codec)


class CategoricalHead(Head):
    """The output is a logit for each option of each dimension."""

    codec: Switches

    def __init__(self, space: spaces.Space) -> None:
        self.codec = Switches(space)
        self.outputs = sum(self.codec.counts)

    def __call__(self, output: ndarray, mask: ndarray | None) -> Distribution:
        return distributions.Categorical(masked(output, mask), self.codec)


class ValueHead(Head):
    """The output is each action's value, as in DQN.

    Args:
        space: the action space.
        dueling: whether it is advantages, and last the state's value (Wang et al., 2016).
        support: if given, each of those is logits over these returns (Bellemare et al., 2017).

    Attributes:
        shape: of one row's output: (actions or one more, atoms or 1).
    """

    codec: Choices

    def __init__(
        self, space: spaces.Space, dueling: bool = False, support: ndarray | None = None
    ) -> None:
        self.codec = Choices(space)
        self.dueling = dueling
        self.support = support
        entries = self.codec.size + 1 if dueling else self.codec.size
        atoms = 1 if support is None else len(support)
        self.shape = entries, atoms
        self.outputs = entries * atoms

    def __call__(self, output: ndarray, mask: ndarray | None) -> Distribution:
        by_action = self.by_action(output)
        if self.support is None:
            values = by_action[:, :, 0]
        else:
            values = distributions.softmax(by_action) @ self.support
        return distributions.EpsilonGreedy(values, self.codec.allowed(len(values), mask))

    def by_action(self, output: ndarray) -> ndarray:
        """From [N, outputs] to each action's value or logits [N, A, atoms or 1]. It is linear."""
        entries = output.reshape(-1, *self.shape)
        if not self.dueling:
            return entries
        advantages = entries[:, :-1]
        mean_advantage = advantages.sum(axis=1, keepdims=True) / self.codec.size
        return advantages - mean_advantage + entries[:, -1:]

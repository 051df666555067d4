"""Distributions over a batch of N encoded actions, in NumPy.

A discrete action has a probability. A continuous one has a density in the environment's own units.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy import ndarray

from ecmem.core.actions import ActionCodec, ActionScale, Switches, draw_among
from ecmem.core.batches import all_true

_MIN_LOG_STD = -5.0
_MAX_LOG_STD = 1.0


class Distribution(Protocol):
    def mode(self) -> ndarray:
        """The greedy actions [N, ...]."""

    def sample(self, rng: np.random.Generator) -> ndarray:
        """One action [N, ...] for each row."""

    def prob(self, encoded: ndarray) -> ndarray:
        """The probability [N] with which `sample` gave those actions; NaN if it is not known."""


@dataclass
class Deterministic:
    """Always `actions` [N, ...]."""

    actions: ndarray

    def mode(self) -> ndarray:
        return self.actions

    def sample(self, rng: np.random.Generator) -> ndarray:
        return self.actions

    def prob(self, encoded: ndarray) -> ndarray:
        return np.ones(len(encoded))


class Opaque(Deterministic):
    """`actions` that were drawn by code which does not tell their probability."""

    def prob(self, encoded: ndarray) -> ndarray:
        return np.full(len(encoded), np.nan)


@dataclass
class Uniform:
    """Any allowed action, evenly."""

    codec: ActionCodec
    rows: int
    mask: ndarray | None

    def mode(self) -> ndarray:
        raise ValueError("no action of a uniform distribution is greedy")

    def sample(self, rng: np.random.Generator) -> ndarray:
        return self.codec.draw(self.rows, self.mask, rng)

    def prob(self, encoded: ndarray) -> ndarray:
        return self.codec.uniform_prob(self.rows, self.mask)


@dataclass
class Noisy:
    """Another distribution's actions [N, A], plus Gaussian noise of deviation `std`."""

    base: Distribution
    std: float
    codec: ActionScale

    def mode(self) -> ndarray:
        return self.base.mode()

    def sample(self, rng: np.random.Generator) -> ndarray:
        actions = self.base.sample(rng)
        return actions + self.std * rng.standard_normal(actions.shape)

    def prob(self, encoded: ndarray) -> ndarray:
        if not self.std:
            return self.base.prob(encoded)
        if type(self.base) is not Deterministic:  # the sum of two draws has no simple density
            return np.full(len(encoded), np.nan)
        return _clipped_gaussian_prob(encoded, self.base.mode(), self.std, self.codec)


@dataclass
class ClippedGaussian:
    """A Gaussian [N, A] whose draws are clipped to [-1, 1] (Fujita and Maeda, 2018)."""

    mean: ndarray
    log_std: ndarray
    codec: ActionScale

    def mode(self) -> ndarray:
        return np.clip(self.mean, -1, 1).astype(np.float32)

    def sample(self, rng: np.random.Generator) -> ndarray:
        drawn = self.mean + np.exp(self.log_std) * rng.standard_normal(self.mean.shape)
        return drawn.clip(-1, 1).astype(np.float32)

    def prob(self, encoded: ndarray) -> ndarray:
        return _clipped_gaussian_prob(encoded, self.mean, np.exp(self.log_std), self.codec)


@dataclass
class SquashedGaussian:
    """tanh(u) for a Gaussian u [N, A], as in SAC."""

    mean: ndarray
    log_std: ndarray
    codec: ActionScale

    def mode(self) -> ndarray:
        return np.tanh(self.mean)

    def sample(self, rng: np.random.Generator) -> ndarray:
        noise = rng.standard_normal(self.mean.shape, np.float32)
        return np.tanh(self.mean + np.exp(self.log_std) * noise)

    def prob(self, encoded: ndarray) -> ndarray:
        inside = np.clip(encoded.astype(float), -1 + 1e-7, 1 - 1e-7)
        density = _gaussian_density(np.arctanh(inside), self.mean, np.exp(self.log_std))
        return _product(density / (1 - inside**2) / _radius(self.codec), self.codec)


@dataclass
class Categorical:
    """An independent choice for each dimension, by `logits` [N, M]. A forbidden one has -inf."""

    logits: ndarray
    codec: Switches

    def mode(self) -> ndarray:
        return self._best(self.logits)

    def sample(self, rng: np.random.Generator) -> ndarray:
        return self._best(self.logits + rng.gumbel(size=self.logits.shape))

    def prob(self, encoded: ndarray) -> ndarray:
        rows = np.arange(len(encoded))
        parts = zip(self.codec.split(self.logits), encoded.T, strict=True)
        return np.prod([softmax(logits)[rows, chosen] for logits, chosen in parts], axis=0)

    def _best(self, scores: ndarray) -> ndarray:
        return np.stack([part.argmax(axis=1) for part in self.codec.split(scores)], axis=1)


class EpsilonGreedy:
    """The action of the highest value, or with the chance `epsilon` any that is allowed.

    Args:
        values: of each action [N, A].
        allowed: which actions may be taken [N, A].
        epsilon: the chance of a random action.
        preferred: the actions [N, A] among which a draw that is not random chooses evenly. By
            default that is only the greedy one.
    """

    def __init__(
        self,
        values: ndarray,
        allowed: ndarray,
        epsilon: float = 0.0,
        preferred: ndarray | None = None,
    ) -> None:
        self.values = np.where(allowed, values, -np.inf)
        self.allowed = allowed
        self.epsilon = epsilon
        self.preferred = preferred

    def mode(self) -> ndarray:
        return self.values.argmax(axis=1)

    def ties(self) -> ndarray:
        """Which actions [N, A] share the highest value."""
        return self.values == self.values.max(axis=1, keepdims=True)

    def sample(self, rng: np.random.Generator) -> ndarray:
        at_random = rng.random(len(self.values)) < self.epsilon
        if self.preferred is None and all_true(~at_random):
            return self.mode()
        return draw_among(np.where(at_random[:, None], self.allowed, self._preferred()), rng)

    def prob(self, encoded: ndarray) -> ndarray:
        rows = np.arange(len(encoded))
        preferred = self._preferred()
        by_chance = self.allowed[rows, encoded] / self.allowed.sum(axis=1)
        by_choice = preferred[rows, encoded] / preferred.sum(axis=1)
        return self.epsilon * by_chance + (1 - self.epsilon) * by_choice

    def _preferred(self) -> ndarray:
        if self.preferred is not None:
            return self.preferred
        return np.arange(self.values.shape[1]) == self.mode()[:, None]


def gaussian_parameters(output: Any, tanh: Callable[[Any], Any] = np.tanh) -> tuple[Any, Any]:
    """The mean and the log deviation [..., A] that a network's output [..., 2A] stands for.

    With TensorFlow's `tanh` it takes tensors. An output of 0 is a deviation of 0.54.
    """
    size = output.shape[-1] // 2
    share = (tanh(output[..., size:] + 0.5) + 1) / 2
    return output[..., :size], _MIN_LOG_STD + (_MAX_LOG_STD - _MIN_LOG_STD) * share


def softmax(logits: ndarray) -> ndarray:
    """Probabilities along the last axis."""
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def _clipped_gaussian_prob(
    encoded: ndarray, mean: ndarray, std: ndarray | float, codec: ActionScale
) -> ndarray:
    """[N], from [N, A]. A dimension that is at a bound has the whole tail's probability."""
    from scipy.special import ndtr  # which is slow to import, and seldom needed

    tail = ndtr((np.sign(encoded) * mean - 1) / std)
    density = _gaussian_density(encoded, mean, std) / _radius(codec)
    return _product(np.where(np.abs(encoded) < 1, density, tail), codec)


def _gaussian_density(value: ndarray, mean: ndarray, std: ndarray | float) -> ndarray:
    return np.exp(-0.5 * np.square((value - mean) / std)) / (std * math.sqrt(2 * math.pi))


def _radius(codec: ActionScale) -> ndarray:
    return np.where(codec.radius > 0, codec.radius, 1.0)


def _product(factors: ndarray, codec: ActionScale) -> ndarray:
    """[N], over the dimensions [N, A] that have more than one possible value."""
    return factors[:, codec.radius > 0].prod(axis=1)

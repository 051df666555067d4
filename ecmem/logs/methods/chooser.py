"""A learnt choice among levels: the one with the best effect, of those that the log supports."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.fitting.additive import Additive
from ecmem.logs.methods.support import Support

UNSUPPORTED = 1e30  # the scale of the scores of levels that the log does not support


class Chooser(NamedTuple):
    """`effects` gives what each of K levels adds to the return. Both parts read the same inputs.

    If it `draws`, `effects` gives logits instead, and its choice is a draw from their softmax.
    """

    effects: Additive
    support: Support
    draws: bool = False

    def __call__(self, inputs: ndarray, allowed: ndarray, seed: int | None = None) -> ndarray:
        """The level [N] at `inputs` [N, D], among those `allowed` [N, K]."""
        return best_allowed(ranked(self.scores(inputs, seed), *self.support(inputs)), allowed)

    def scores(self, inputs: ndarray, seed: int | np.random.Generator | None) -> ndarray:
        """The effects [N, K]; or the logits with Gumbel noise, so that the highest is a draw."""
        effects = self.effects(inputs)
        if self.draws:
            return effects + np.random.default_rng(seed).gumbel(size=effects.shape)
        return effects

    def used_columns(self) -> ndarray:
        """The indices of the inputs that can change its choice."""
        return np.union1d(self.effects.used_columns(), self.support.used_columns())

    def state_dict(self) -> dict:
        """Its arrays by name."""
        return {
            "effects": self.effects.state_dict(),
            "support": self.support.state_dict(),
            "draws": self.draws,
        }

    @classmethod
    def from_state(cls, state: dict) -> "Chooser":
        """The chooser that `state_dict` gave."""
        effects = Additive.from_state(state["effects"])
        return cls(effects, Support.from_state(state["support"]), state["draws"])


def ranked(effects: ndarray, supported: ndarray, chances: ndarray) -> ndarray:
    """Scores [N, K]: the `effects` of supported levels, above the others in order of `chances`."""
    return np.where(supported, effects, UNSUPPORTED * (chances - 2))


def best_allowed(scores: ndarray, allowed: ndarray) -> ndarray:
    """The index [N] of each row's highest of `scores` [N, K] among those `allowed` [N, K]."""
    return np.where(allowed, scores, -np.inf).argmax(axis=1)

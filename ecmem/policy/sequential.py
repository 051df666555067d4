"""The head of a policy that chooses an action's parts in turn, each seeing those before it."""

import itertools
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.action_parts import ActionParts
from ecmem.policy.distributions import Distribution, softmax
from ecmem.policy.heads import Head
from ecmem.policy.standalone import Turn, choose_in_turn

_BASIS_SIZE = 9  # the bumps that an amount's values are a sum of
_BUMP_WIDTH = 0.75  # their deviation, in gaps between neighbours


class SequentialHead(Head):
    """The output is M scores, a context and a gate of C numbers each, and a value of the state.

    Part i scores its options by its own columns of

        scores + relu(context + (1 + gate)·Σ over earlier parts of earlier[level])·kernel

    so that all parts share one pass of the network, as in NADE (Larochelle and Murray, 2011). An
    amount's scores are the heights of a few smooth bumps, whose sum scores each of its levels.

    Attributes:
        turns: one for each part.
        weight_shapes: those of `kernel` and `earlier`.
    """

    codec: ActionParts

    def __init__(self, space: spaces.Space, context_size: int) -> None:
        self.codec = ActionParts(space)
        self.context_size = context_size
        bases: list[ndarray | None] = []
        widths = []
        for place, levels in enumerate(self.codec.levels.counts):
            is_smooth = place >= self.codec.choice_count and levels > _BASIS_SIZE
            bases.append(_bumps(levels) if is_smooth else None)
            widths.append(_BASIS_SIZE if is_smooth else levels)
        edges = list(itertools.accumulate(widths, initial=0))
        self.turns = list(map(Turn, edges[:-1], edges[1:], bases))
        scores = edges[-1]
        self.outputs = scores + 2 * context_size + 1
        self.weight_shapes = {"kernel": (context_size, scores), "earlier": (scores, context_size)}

    def __call__(self, output: ndarray, mask: ndarray | None) -> Distribution:
        raise NotImplementedError("this head needs its weights")

    def with_weights(
        self, output: ndarray, mask: ndarray | None, weights: dict[str, ndarray]
    ) -> Distribution:
        return InTurn(self, weights, output, mask)


@dataclass
class InTurn:
    """Each part takes its best level, given those before it, or with the chance `epsilon` any."""

    head: SequentialHead
    weights: dict[str, ndarray]
    output: ndarray
    mask: ndarray | None
    epsilon: float = 0.0

    def mode(self) -> ndarray:
        return self._best_levels(None)

    def sample(self, rng: np.random.Generator) -> ndarray:
        drawn = self.head.codec.draw(len(self.output), self.mask, rng)
        at_random = rng.random(drawn.shape) < self.epsilon
        return np.where(at_random, drawn, self._best_levels(np.where(at_random, drawn, -1)))

    def prob(self, encoded: ndarray) -> ndarray:
        by_chance = self.head.codec.level_probs(len(encoded), self.mask)
        is_best = encoded == self._best_levels(encoded)
        return np.prod(self.epsilon * by_chance + (1 - self.epsilon) * is_best, axis=1)

    def _best_levels(self, taken: ndarray | None) -> ndarray:
        return choose_in_turn(self.head.turns, self.weights, self.output, self.mask, taken)


def _bumps(levels: int) -> ndarray:
    """Gaussian bumps [levels, K] across an amount's range, which sum to 1 at each level."""
    gaps = np.linspace(0, _BASIS_SIZE - 1, levels)[:, None] - np.arange(_BASIS_SIZE)
    return softmax(-0.5 * (gaps / _BUMP_WIDTH) ** 2).astype(np.float32)

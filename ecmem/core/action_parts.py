"""Any bounded action as a row of parts, each of which takes one of a few levels."""

import math
from collections.abc import Iterator
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import COUNTABLE, ActionScale, Narrowable, Switches
from ecmem.core.errors import InputError
from ecmem.core.spaces import Path, leaf_spaces

MAX_LEVELS = 257  # of an amount. It is odd, so that the middle of the range is one of them


class Leaf(NamedTuple):
    """A space within the action space, and the `places` of its parts in an encoded action."""

    path: Path
    space: spaces.Space
    places: slice


class Range(NamedTuple):
    """The values of one part: so many `levels`, evenly spaced from `low` to `high`."""

    low: float
    high: float
    levels: int
    is_whole: bool


class ActionParts(Narrowable):
    """The codec of any bounded space, `Dict` and `Tuple` too: a level [N, P] for each part.

    A part is one dimension of the space. The choices, of its `Discrete`, `MultiDiscrete` and
    `MultiBinary` spaces, come first, so a mask covers the first parts' levels. Each dimension of a
    `Box` is an amount: one of its whole numbers, or of `MAX_LEVELS` values across its range.

    Attributes:
        leaves: in the space's own order.
        levels: the codec of the parts' levels, which has their `counts`.
        choice_count: how many of the parts are choices.
        low, high, step: [P]. A part's value is low + step·level.
    """

    def __init__(self, space: spaces.Space) -> None:
        self._space = space
        found = dict(leaf_spaces(space))
        ranges: list[Range] = []
        places = {}
        self.choice_count = 0
        for path in sorted(found, key=lambda path: not isinstance(found[path], COUNTABLE)):
            first = len(ranges)
            ranges += _ranges_of(found[path])
            places[path] = slice(first, len(ranges))
            if isinstance(found[path], COUNTABLE):
                self.choice_count = len(ranges)
        if not ranges:
            raise InputError(f"{space} has no action to choose")
        self.leaves = [Leaf(path, leaf, places[path]) for path, leaf in found.items()]
        self.low, self.high, counts, self.is_whole = map(np.array, zip(*ranges, strict=True))
        self.levels = Switches(spaces.MultiDiscrete(counts))
        self.is_amount = np.arange(len(ranges)) >= self.choice_count
        self.extent = np.ones(len(ranges))

    @property
    def space(self) -> spaces.Space:
        return self._space

    def rescale(self) -> None:
        self.step = (self.top - self.low) / np.maximum(np.array(self.levels.counts) - 1, 1)

    def values(self, actions: Any) -> ndarray:
        columns = []
        for leaf in sorted(self.leaves, key=lambda leaf: leaf.places.start):
            rows = reduce(getitem, leaf.path, actions)
            columns.append(np.reshape(rows, (len(rows), leaf.places.stop - leaf.places.start)))
        return np.concatenate(columns, axis=1)

    def encode(self, actions: Any) -> ndarray:
        """The environment's actions as int32 [N, P]. An amount takes its nearest level."""
        values = np.clip(self.values(actions), self.low, self.top)
        levels = (values - self.low) / np.where(self.step > 0, self.step, 1.0)
        return np.rint(levels).astype(np.int32)

    def decode(self, encoded: ndarray) -> Any:
        """From levels [N, P] to the environment's actions: an array, or a dict of such batches."""
        values = np.minimum(self.low + self.step * encoded, self.high)
        values = np.where(self.is_whole, np.rint(values), values)
        return _nested(self._space, iter(self.leaves), values)

    def draw(self, rows: int, mask: ndarray | None, rng: np.random.Generator) -> ndarray:
        return self.levels.draw(rows, self._allowed_levels(mask), rng)

    def uniform_prob(self, rows: int, mask: ndarray | None) -> ndarray:
        return self.levels.uniform_prob(rows, self._allowed_levels(mask))

    def level_probs(self, rows: int, mask: ndarray | None) -> ndarray:
        """The chance [rows, P] that `draw` gives a part any one of its allowed levels."""
        allowed = self._allowed_levels(mask)
        if allowed is None:
            return np.tile(1 / np.array(self.levels.counts), (rows, 1))
        return np.stack([1 / part.sum(axis=1) for part in self.levels.split(allowed)], axis=1)

    def obey(self, encoded: ndarray, mask: ndarray, rng: np.random.Generator | None) -> ndarray:
        allowed = self._allowed_levels(mask)
        assert allowed is not None
        return self.levels.obey(encoded, allowed, rng)

    def distance(self, one: ndarray, other: ndarray) -> ndarray:
        gaps = np.abs(one - other) / np.maximum(np.array(self.levels.counts) - 1, 1)
        gaps[:, : self.choice_count] = gaps[:, : self.choice_count] > 0
        return gaps.mean(axis=1)

    def _allowed_levels(self, mask: ndarray | None) -> ndarray | None:
        """A mask [N, M] of the choices, with all the amounts' levels after it."""
        if mask is None:
            return None
        of_amounts = np.ones((len(mask), sum(self.levels.counts[self.choice_count :])), bool)
        return np.concatenate([mask, of_amounts], axis=1)


def _ranges_of(space: spaces.Space) -> list[Range]:
    """Those of each dimension of a space that is no `Dict`."""
    if isinstance(space, COUNTABLE):
        options = Switches(space)
        pairs = zip(options.first.tolist(), options.counts, strict=True)
        return [Range(float(first), first + count - 1.0, count, True) for first, count in pairs]
    scale = ActionScale(space)
    ranges = []
    for low, high in zip(scale.low, scale.high, strict=True):
        values = high - low + 1 if scale.is_whole or low == high else math.inf
        ranges.append(Range(low, high, int(min(values, MAX_LEVELS)), scale.is_whole))
    return ranges


def _nested(space: spaces.Space, leaves: Iterator[Leaf], values: ndarray) -> Any:
    """A batch of that space, whose `leaves` are the next ones, from all parts' values [N, P]."""
    if isinstance(space, spaces.Dict):
        return {key: _nested(part, leaves, values) for key, part in space.items()}
    own = values[:, next(leaves).places]
    return own.astype(space.dtype).reshape(len(values), *(space.shape or ()))

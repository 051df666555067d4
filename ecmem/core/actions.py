"""Action codecs: between an environment's actions and the numbers that a network works with."""

import math
from abc import abstractmethod
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.errors import InputError

MAX_CHOICES = 4096  # combinations of a MultiDiscrete or MultiBinary space that can be listed
_NO_LIMIT = 1e10  # MuJoCo's bound on an action that has none

COUNTABLE = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class ActionCodec(Protocol):
    """Encodes, decodes, draws and masks the actions of one kind of space.

    Implement it for a new kind of space, and set it as an `Algorithm`'s `actions`. A mask [N, M]
    has a boolean for each option of each discrete part of the space, laid end to end.
    """

    @property
    def space(self) -> spaces.Space:
        """The environment's action space."""

    def encode(self, actions: ndarray) -> ndarray:
        """The environment's actions as a network takes them.

        Args:
            actions: a batch [N, ...] of the space's values.
        """

    def decode(self, encoded: ndarray, /) -> Any:
        """The inverse of `encode`.

        Args:
            encoded: a batch [N, ...] of encoded actions.
        """

    def draw(self, rows: int, mask: ndarray | None, rng: np.random.Generator) -> ndarray:
        """Encoded actions [rows, ...], each uniform over those that are allowed.

        Args:
            rows: how many to draw.
            mask: the allowed options [rows, M], or None if all are.
            rng: the generator to draw from.
        """

    def uniform_prob(self, rows: int, mask: ndarray | None) -> ndarray:
        """The probability or density [rows] of any action that `draw` gives.

        Args:
            rows: as for `draw`.
            mask: as for `draw`.
        """

    def obey(self, encoded: ndarray, mask: ndarray, rng: np.random.Generator | None) -> ndarray:
        """Those actions, with an allowed one in place of each that is forbidden.

        Args:
            encoded: a batch [N, ...] of encoded actions.
            mask: the allowed options [N, M].
            rng: draws each replacement. With None it is the first allowed option.
        """

    def distance(self, one: ndarray, other: ndarray) -> ndarray:
        """How far apart [N] two batches are: 0 for equal actions, and about 1 for unlike ones.

        Args:
            one: encoded actions [N, ...].
            other: as many more.
        """


class Narrowable(ActionCodec):
    """A codec whose P numbers can each be kept to the lower part of its range.

    Attributes:
        low, high: the space's bounds [P].
        top: the most [P] that is decoded.
        is_amount: whether each [P] is of a `Box`, and so no choice.
    """

    low: ndarray
    high: ndarray
    is_amount: ndarray

    @property
    def extent(self) -> ndarray:
        """The share [P] of each range that lies below `top`."""
        return self._extent

    @extent.setter
    def extent(self, shares: ndarray) -> None:
        self._extent = shares
        self.top = self.high - (1 - shares) * (self.high - self.low)
        self.rescale()

    @abstractmethod
    def rescale(self) -> None:
        """Spread the encoded actions from `low` to `top`."""

    @abstractmethod
    def values(self, actions: Any) -> ndarray:
        """The environment's actions as numbers [N, P].

        Args:
            actions: a batch [N, ...] of the space's values.
        """


def extent_of(codec: ActionCodec) -> ndarray | None:
    """The `extent` of a codec that has been narrowed, and else None."""
    return codec.extent if isinstance(codec, Narrowable) and np.any(codec.extent < 1) else None


def set_extent(codec: ActionCodec, extent: ndarray | None) -> None:
    """Make a codec as narrow as the one that `extent_of` was asked about."""
    if isinstance(codec, Narrowable):
        codec.extent = np.ones(len(codec.low)) if extent is None else extent


class ActionScale(Narrowable):
    """The codec of a bounded `Box`: each of its `size` dimensions runs from -1 to 1.

    In a `Box` of whole numbers, an action is rounded as it is decoded.

    Args:
        space: the environment's action space.
    """

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, spaces.Box):
            raise InputError(
                f"this agent needs continuous (Box) actions, not {space}; for Discrete ones use "
                "em-dqn or dqn, and for those of several parts em-sdqn"
            )
        self._space = space
        self.is_whole = not np.issubdtype(space.dtype, np.floating)
        self.low = space.low.astype(np.float64).ravel()
        self.high = space.high.astype(np.float64).ravel()
        if not np.all(np.maximum(abs(self.low), abs(self.high)) < _NO_LIMIT):
            raise InputError(
                f"this agent needs finite action bounds, not {space}; give its Box a finite low "
                "and high, which may be loose, or wrap the environment in TransformAction"
            )
        self.size = len(self.low)
        self.is_amount = np.ones(self.size, bool)
        self.extent = np.ones(self.size)

    @property
    def space(self) -> spaces.Box:
        return self._space

    def rescale(self) -> None:
        self.middle = (self.top + self.low) / 2
        self.radius = (self.top - self.low) / 2

    def values(self, actions: ndarray) -> ndarray:
        return actions.reshape(len(actions), self.size)

    def encode(self, actions: ndarray) -> ndarray:
        """The environment's actions as float32 [N, size].

        Args:
            actions: a batch [N, ...] of the space's values.
        """
        offsets = self.values(actions) - self.middle
        return (offsets / np.where(self.radius > 0, self.radius, 1.0)).astype(np.float32)

    def decode(self, action: ndarray) -> ndarray:
        """Actions as the environment takes them, within its bounds.

        Args:
            action: one encoded action [size], or a batch [..., size].
        """
        scaled = self.middle + self.radius * action
        bounded = np.minimum(np.maximum(scaled, self.low), self.top)
        if self.is_whole:
            bounded = np.rint(bounded)
        return bounded.astype(self._space.dtype).reshape(action.shape[:-1] + self._space.shape)

    def draw(self, rows: int, mask: ndarray | None, rng: np.random.Generator) -> ndarray:
        return rng.uniform(-1, 1, (rows, self.size))

    def uniform_prob(self, rows: int, mask: ndarray | None) -> ndarray:
        return np.full(rows, 1 / np.prod(2 * self.radius[self.radius > 0]))

    def obey(self, encoded: ndarray, mask: ndarray, rng: np.random.Generator | None) -> ndarray:
        return encoded  # a Box has no discrete part

    def distance(self, one: ndarray, other: ndarray) -> ndarray:
        gaps = one - other
        return np.sqrt(np.einsum("na,na->n", gaps, gaps) / self.size)


class Switches(ActionCodec):
    """The codec of a countable space as one choice for each dimension, among `counts` options."""

    def __init__(self, space: spaces.Space) -> None:
        if not isinstance(space, COUNTABLE):
            raise InputError(
                f"this agent needs Discrete actions, not {space}; for a Box use em-td3 or td3, "
                "and for a Dict or a Tuple em-sdqn"
            )
        self._space = space
        if isinstance(space, spaces.MultiBinary):
            self.counts = [2] * math.prod(space.shape)
            self.first = np.zeros(len(self.counts), np.int64)
        else:
            counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
            self.counts = np.ravel(counts).tolist()
            self.first = np.ravel(space.start)
        ends = np.cumsum(self.counts).tolist()
        self._spans = [slice(end - n, end) for end, n in zip(ends, self.counts, strict=True)]

    @property
    def space(self) -> spaces.Space:
        return self._space

    def split(self, options: ndarray) -> list[ndarray]:
        """From [N, M], with a column for each option, to each dimension's own [N, count]."""
        return [options[:, span] for span in self._spans]

    def encode(self, actions: ndarray) -> ndarray:
        """The environment's actions [N, ...] as int32 [N, dimensions], each from 0."""
        return (actions.reshape(len(actions), len(self.counts)) - self.first).astype(np.int32)

    def decode(self, encoded: ndarray) -> Any:
        """From one action [dimensions], or a batch [N, dimensions], to the environment's."""
        shape = encoded.shape[:-1] + (self._space.shape or ())
        actions = (self.first + encoded).astype(self._space.dtype).reshape(shape)
        return actions if actions.ndim else int(actions)

    def draw(self, rows: int, mask: ndarray | None, rng: np.random.Generator) -> ndarray:
        if mask is None:
            return rng.integers(self.counts, size=(rows, len(self.counts)))
        return np.stack([draw_among(allowed, rng) for allowed in self.split(mask)], axis=1)

    def uniform_prob(self, rows: int, mask: ndarray | None) -> ndarray:
        if mask is None:
            return np.full(rows, 1 / math.prod(self.counts))
        return np.prod([1 / allowed.sum(axis=1) for allowed in self.split(mask)], axis=0)

    def obey(self, encoded: ndarray, mask: ndarray, rng: np.random.Generator | None) -> ndarray:
        parts = zip(encoded.T, self.split(mask), strict=True)
        return np.stack([_obeying(chosen, allowed, rng) for chosen, allowed in parts], axis=1)

    def distance(self, one: ndarray, other: ndarray) -> ndarray:
        return np.mean(one != other, axis=1)


class Choices(ActionCodec):
    """The codec of a countable space as one index among its `size` actions.

    Args:
        space: the environment's action space: `Discrete`, `MultiDiscrete` or `MultiBinary`.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.switches = Switches(space)
        self.size = math.prod(self.switches.counts)
        if len(self.switches.counts) > 1 and self.size > MAX_CHOICES:
            raise InputError(
                f"{space} has {self.size:,} actions, and this agent values each; "
                f"beyond {MAX_CHOICES:,}, use em-sdqn or ppo"
            )
        self._options = np.indices(self.switches.counts).reshape(-1, self.size).T
        # Where in a mask each action's options lie: [size, dimensions].
        self.mask_columns = self._options + np.cumsum([0, *self.switches.counts[:-1]])

    @property
    def space(self) -> spaces.Space:
        return self.switches.space

    def allowed(self, rows: int, mask: ndarray | None) -> ndarray:
        """Whether each of the `size` actions is allowed: [rows, size].

        Args:
            rows: the size of the batch.
            mask: the allowed options [rows, M] of each dimension, or None if all are.
        """
        if mask is None:
            return np.ones((rows, self.size), bool)
        return np.logical_and.reduce(mask[:, self.mask_columns], axis=2)

    def encode(self, actions: ndarray) -> ndarray:
        """The environment's actions as int32 indices [N].

        Args:
            actions: a batch [N, ...] of the space's values.
        """
        options = self.switches.encode(actions)
        return np.ravel_multi_index(tuple(options.T), self.switches.counts).astype(np.int32)

    def decode(self, index: ArrayLike) -> Any:
        """Actions as the environment takes them.

        Args:
            index: one index, or a batch [N] of them.
        """
        return self.switches.decode(self._options[np.asarray(index)])

    def draw(self, rows: int, mask: ndarray | None, rng: np.random.Generator) -> ndarray:
        return draw_among(self.allowed(rows, mask), rng)

    def uniform_prob(self, rows: int, mask: ndarray | None) -> ndarray:
        return self.switches.uniform_prob(rows, mask)

    def obey(self, encoded: ndarray, mask: ndarray, rng: np.random.Generator | None) -> ndarray:
        return _obeying(encoded, self.allowed(len(encoded), mask), rng)

    def distance(self, one: ndarray, other: ndarray) -> ndarray:
        return (one != other).astype(float)


def draw_among(allowed: ndarray, rng: np.random.Generator) -> ndarray:
    """For each row of booleans [N, A], the index [N] of one of its true entries, drawn evenly."""
    totals = allowed.cumsum(axis=1)
    counts = totals[0, -1] if len(totals) == 1 else totals[:, -1:]  # a lone number is much quicker
    return (totals > rng.integers(counts)).argmax(axis=1)


def _obeying(chosen: ndarray, allowed: ndarray, rng: np.random.Generator | None) -> ndarray:
    """The indices `chosen` [N], each replaced if its row of `allowed` [N, A] forbids it."""
    forbidden = ~allowed[np.arange(len(chosen)), chosen]
    if not forbidden.any():
        return chosen
    others = allowed[forbidden]
    chosen = chosen.copy()
    chosen[forbidden] = others.argmax(axis=1) if rng is None else draw_among(others, rng)
    return chosen

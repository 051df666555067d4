"""What a file's reader gives, and what a writer takes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.batches import Batch, leaves_of

BLOCK_BYTES = 2 << 20
NO_ACTIONS = spaces.Box(0, 0, (0,))
NO_REWARDS = "no_rewards"  # a key of `metadata`: the steps came without any
NORMALISED = "normalised"  # another: the statistics of any NormalizeObservation that they passed
LEGEND = "legend"  # another: how a log's columns and categories were read
UNLINKED = "unlinked"  # another: nothing said where its episodes end, so each row stands alone
NAMES = "names"  # another: a name for each column of the flat `obs`, and of the `action`


@dataclass
class Source:
    """`blocks` are batches of `obs`, `action`, `reward`, `next_obs`, `terminated` and `truncated`.

    They are in time order, with the rows of `streams` environments in turn. A space that the file
    does not state is taken from the rows' shapes.
    """

    count: int
    blocks: Iterable[Batch]
    observation_space: Any = None
    action_space: Any = None
    streams: int = 1
    gamma: float = 0.99
    notes: list[str] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)


def blocks_of(count: int, read: Callable[[ndarray], Batch]) -> Iterator[Batch]:
    """`read(positions)` over 0 to `count`, in blocks of a modest size."""
    begin, size = 0, 1
    while begin < count:
        block = read(np.arange(begin, min(begin + size, count)))
        row_bytes = sum(array[:1].nbytes for array in leaves_of(block))
        yield block
        begin, size = begin + size, max(BLOCK_BYTES // row_bytes, 1)


class Exported(Protocol):
    """Steps to be written. An `EpisodicMemory` is one."""

    observation_space: Any
    action_space: Any
    metadata: dict[str, Any]

    @property
    def gamma(self) -> float: ...

    @property
    def columns(self) -> dict[str, Any]: ...

    def __len__(self) -> int: ...

    def trajectories(self) -> list[ndarray]: ...

    def pending(self) -> ndarray: ...

    def get(self, ids: Any) -> Batch: ...

"""From the rows of another tool's file to a linked memory, a block at a time."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.batches import joined, leaves_of, rows_of
from ecmem.errors import InputError
from ecmem.files import PathLike
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Batch

BLOCK_BYTES = 2 << 20
NO_ACTIONS = spaces.Box(0, 0, (0,))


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


def assemble(source: Source, directory: PathLike | None) -> EpisodicMemory:
    """A step follows its stream's last one if that had not ended, and led to its observation."""
    memory, unflagged = None, 0
    last: Batch = {}  # of each stream's newest row: where it led, and whether it ended
    for block in source.blocks:
        if memory is None:
            memory = _memory_for(source, block, directory)
        first_id, count = memory._store.next_id, len(block["reward"])
        if first_id + count > source.count:
            raise InputError(f"it holds more than the {source.count:,} steps that it states")
        try:
            obs, after = (memory._obs.flatten(block[key], count) for key in ("obs", "next_obs"))
            ended = np.ravel(np.logical_or(block["terminated"], block["truncated"]))
            led: Batch = {"to": after, "ended": ended}
            before = joined([last, led]) if last else led
            earlier = np.arange(count) + len(before["ended"]) - count - source.streams
            going = (earlier >= 0) & ~before["ended"][np.maximum(earlier, 0)]
            follows = going & same_rows(rows_of(before["to"], np.maximum(earlier, 0)), obs)
            previous = first_id + np.arange(count) - source.streams
            memory._add_linked(block, np.where(follows, previous, -1))
        except InputError as error:
            raise InputError(f"among steps {first_id} to {first_id + count - 1}, {error}") from None
        memory._store.columns["truncated"][previous[going & ~follows]] = True
        unflagged += int(np.sum(going & ~follows))
        last = rows_of(before, slice(-source.streams, None))
    if memory is None:
        raise InputError("it holds no steps")
    if unflagged:
        source.notes.append(
            f"{unflagged:,} of its steps have no end flag, yet the next row begins elsewhere; "
            "they are taken as cut off by a time limit"
        )
    memory.metadata = source.metadata | {"notes": list(dict.fromkeys(source.notes))}
    return memory


def same_rows(one: Any, other: Any) -> ndarray:
    pairs = zip(leaves_of(one), leaves_of(other), strict=True)
    return np.logical_and.reduce([(a == b).all(axis=tuple(range(1, a.ndim))) for a, b in pairs])


def _memory_for(source: Source, block: Batch, directory: PathLike | None) -> EpisodicMemory:
    stated = source.observation_space, source.action_space
    both = [
        _space_of(block[key]) if space is None else space
        for key, space in zip(("obs", "action"), stated, strict=True)
    ]
    return EpisodicMemory(source.count, *both, gamma=source.gamma, directory=directory)


def _space_of(rows: Any) -> spaces.Space[Any]:
    """All that the type can hold, since the rows do not tell the true bounds."""
    if isinstance(rows, dict):
        return spaces.Dict({key: _space_of(part) for key, part in rows.items()})
    if rows.dtype.kind not in "biuf":
        raise InputError(f"it holds values of type {rows.dtype}, and a memory holds numbers")
    if rows.dtype.kind in "iu":
        limits = np.iinfo(rows.dtype)
        return spaces.Box(limits.min, limits.max, rows.shape[1:], rows.dtype.type)
    low, high = (0, 1) if rows.dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, rows.shape[1:], rows.dtype.type)

"""From the rows of another tool's file to a linked memory, a block at a time."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ecmem.core.batches import STEP, Batch, joined, rows_of, same_rows
from ecmem.core.errors import InputError
from ecmem.core.files import PathLike
from ecmem.formats.source import Source
from ecmem.memory.episodic import EpisodicMemory


def assemble(source: Source, directory: PathLike | None) -> EpisodicMemory:
    """A step follows its stream's last one if that had not ended, and led to its observation."""
    memory, unflagged = None, 0
    last: Batch = {}  # of each stream's newest row: where it led, and whether it ended
    for block in source.blocks:
        if memory is None:
            memory = _memory_for(source, block, directory)
        first_id, count = memory.graph.store.next_id, len(block["reward"])
        if first_id + count > source.count:
            raise InputError(f"it holds more than the {source.count:,} steps that it states")
        try:
            obs, after = (
                memory.graph.obs_fields.flatten(block[key], count) for key in ("obs", "next_obs")
            )
            ended = np.ravel(np.logical_or(block["terminated"], block["truncated"]))
            led: Batch = {"to": after, "ended": ended}
            before = joined([last, led]) if last else led
            earlier = np.arange(count) + len(before["ended"]) - count - source.streams
            going = (earlier >= 0) & ~before["ended"][np.maximum(earlier, 0)]
            follows = going & same_rows(rows_of(before["to"], np.maximum(earlier, 0)), obs)
            previous = first_id + np.arange(count) - source.streams
            memory.graph.add_linked(block, np.where(follows, previous, -1))
        except InputError as error:
            raise InputError(f"among steps {first_id} to {first_id + count - 1}, {error}") from None
        memory.graph.store.columns["truncated"][previous[going & ~follows]] = True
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


def _memory_for(source: Source, block: Batch, directory: PathLike | None) -> EpisodicMemory:
    stated = source.observation_space, source.action_space
    both = [
        _space_of(block[key]) if space is None else space
        for key, space in zip(("obs", "action"), stated, strict=True)
    ]
    extras = {k: (x.dtype, x.shape[1:]) for k, x in block.items() if k not in (*STEP, "pending")}
    return EpisodicMemory(
        source.count, *both, gamma=source.gamma, columns=extras, directory=directory
    )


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

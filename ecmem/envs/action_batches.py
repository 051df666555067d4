"""The actions of a source's members: as a batch, and as the bytes that it is replayed from."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from ecmem.core.batches import leaves_of
from ecmem.core.fields import SpaceFields
from ecmem.core.spaces import as_gymnasium, subspaces


class ActionBatches:
    """A batch is an array [width, ...], or for a `Dict` or a `Tuple` a dict of batches."""

    def __init__(self, space: spaces.Space, width: int) -> None:
        self._space = space
        self._width = width
        self._parts = SpaceFields("action", as_gymnasium(space)) if subspaces(space) else None

    def of(self, actions: Any) -> Any:
        """A new batch, from another or from a list of each member's action."""
        if self._parts is None:
            return np.array(actions, self._space.dtype)
        columns = self._parts.flatten(actions, self._width)
        return self._parts.nest({name: rows.copy() for name, rows in columns.items()})

    def to_bytes(self, batch: Any) -> bytes:
        return b"".join(rows.tobytes() for rows in leaves_of(batch))

    def from_bytes(self, data: bytes) -> Iterator[Any]:
        """The batches whose bytes are laid end to end there."""
        parts = self._parts or SpaceFields("action", self._space)
        names = leaves_of(parts.nest({name: name for name in parts.fields}))  # type: ignore[misc]
        layout = [
            (name, parts.fields[name].dtype, (self._width, *parts.fields[name].shape))
            for name in names
        ]
        for record in np.frombuffer(data, np.dtype(layout)):
            yield parts.nest({name: record[name].copy() for name in names})

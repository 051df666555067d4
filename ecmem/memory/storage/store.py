"""A ring of typed columns."""

import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike

from ecmem.core.errors import InputError
from ecmem.core.fields import Columns, Field
from ecmem.core.machine import usable_ram
from ecmem.memory.storage.mapped import ScratchColumn

MAX_ROWS = 2**31 - 1  # links hold slots as int32

# Makes a column of zeros, from its name, shape and dtype.
Allocate = Callable[[str, tuple[int, ...], DTypeLike], ndarray]


def in_ram(name: str, shape: tuple[int, ...], dtype: DTypeLike) -> ndarray:
    """The usual `Allocate`."""
    return np.zeros(shape, dtype)


class Store:
    """Rows with ids that only grow. Row `id` lies in slot `(id - origin) % capacity`.

    The live rows always fill slots 0 to `len(store)`. Columns are in RAM or, with `directory`, in
    mapped scratch files there, or wherever `allocate` puts them. A row takes up room only once it
    is written. Call `reserve` before writing new ones.
    """

    def __init__(
        self,
        capacity: int,
        fields: Mapping[str, Field],
        directory: Path | None = None,
        allocate: Allocate | None = None,
    ) -> None:
        self.capacity = capacity
        self.directory = directory
        self._allocate = allocate
        self.origin = 0  # an id that lies, or lay, in slot 0
        self.next_id = 0
        self.columns: Columns = {}
        self._scratch: dict[str, ScratchColumn] = {}
        if allocate in (None, in_ram):
            self._require_room(row_bytes=sum(field.nbytes for field in fields.values()))
        if capacity > MAX_ROWS:
            raise InputError(f"a capacity of {capacity:,} is over the limit of {MAX_ROWS:,}")
        for name, field in fields.items():
            self.add_column(name, field)

    def add_column(self, name: str, field: Field) -> None:
        """Add a column of zeros, or replace the one of that name."""
        shape = (self.capacity, *field.shape)
        if self._allocate and field.nbytes:
            self.columns[name] = self._allocate(name, shape, field.dtype)
        elif self.directory and field.nbytes:
            scratch = ScratchColumn(self.directory, shape, field.dtype)
            scratch.reserve(len(self))
            self._scratch[name] = scratch
            self.columns[name] = scratch.array
        else:
            self.columns[name] = in_ram(name, shape, field.dtype)

    def reserve(self, new_rows: int = 0) -> None:
        """Take the disk's room for the live rows and so many more, or raise an `OSError`."""
        if self.directory:
            rows = min(len(self) + new_rows, self.capacity)
            for scratch in self._scratch.values():
                scratch.reserve(rows)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has its rows in RAM, and none of the original's files."""
        return {name: value for name, value in vars(self).items() if name != "_scratch"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._scratch = {}

    def __len__(self) -> int:
        return min(self.next_id - self.origin, self.capacity)

    @property
    def first_id(self) -> int:
        """The id of the oldest live row."""
        return self.next_id - len(self)

    @property
    def oldest_slot(self) -> int:
        return self.slots(self.first_id)

    def holds(self, ids: int | ndarray) -> Any:
        """Whether one id is live, or each of an array of them."""
        return (self.first_id <= ids) & (ids < self.next_id)

    def slots(self, ids: int | ndarray) -> Any:
        """The slot of one id, or of each of an array of them. They are not checked."""
        return (ids - self.origin) % self.capacity

    def ids(self, slots: ndarray) -> ndarray:
        """The ids of the live rows in those slots."""
        return self.first_id + (slots.astype(np.int64) - self.oldest_slot) % self.capacity

    def newest_slots(self, count: int) -> ndarray:
        """The slots of so many newest rows, or of all if they are fewer, oldest first."""
        return self.slots(np.arange(max(self.next_id - count, self.first_id), self.next_id))

    def live(self, name: str) -> ndarray:
        """A view of a column's live rows, in slot order."""
        return self.columns[name][: len(self)]

    def read(self, names: Iterable[str], slots: ndarray) -> Columns:
        """Copies [N, ...] of the rows in `slots` [N], of each of those columns."""
        return {name: self.columns[name].take(slots, axis=0) for name in names}

    def write(self, slots: int | ndarray, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            self.columns[name][slots] = value

    def fill(self, name: str, rows: ndarray) -> None:
        """Set all of a column's live rows. A full column in RAM takes the array over, uncopied."""
        usable = rows.flags.writeable and rows.flags.c_contiguous and rows.flags.aligned
        if len(rows) == self.capacity and self.directory is None and usable:
            self.columns[name] = rows
        else:
            self.live(name)[:] = rows

    def clear(self) -> None:
        """Drop every row. Ids go on from where they were."""
        self.origin = self.next_id

    def _require_room(self, row_bytes: int) -> None:
        """Refuse now a capacity that would run out of RAM or disk only once it fills."""
        if self.directory is None:
            room = usable_ram()
            way_out = (
                "of RAM; lower it, or map it to files with directory= "
                "(an agent's memory_size and memory_dir; a replay buffer's mmap_prefix)"
            )
        else:
            self.directory.mkdir(parents=True, exist_ok=True)
            room = shutil.disk_usage(self.directory).free
            way_out = f"free in {self.directory}; lower it, or choose another directory"
        if self.capacity * row_bytes > room:
            raise InputError(
                f"a capacity of {self.capacity:,} needs {self.capacity * row_bytes / 1e9:,.1f} GB, "
                f"and there are {room / 1e9:,.1f} GB {way_out}"
            )

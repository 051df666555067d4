"""`next_of` and `stack_compress`: a value that shares its memory with the rows around it."""

from dataclasses import replace

import numpy as np
from numpy import ndarray

from ecmem.memory.fields import Columns, Field
from ecmem.memory.links import LINK_FIELDS, Links
from ecmem.memory.stacks import StackedLinks
from ecmem.memory.store import Allocate, Store, in_ram


class Chain:
    """Rows are linked only where they are seen to overlap, so each reads as it was added."""

    def __init__(
        self, capacity: int, field: Field, with_next: bool, stacked: bool, allocate: Allocate
    ) -> None:
        self._name, self._next_name = field.name, f"next_{field.name}" if with_next else None
        self._stacked = stacked
        kept = {"obs": replace(field, shape=field.shape[:-1]) if stacked else field}

        def named(column: str, shape: tuple[int, ...], dtype: object) -> ndarray:
            return allocate(
                field.name if column == "obs" else f"{field.name}.{column}", shape, dtype
            )

        self.store = Store(
            capacity, kept | LINK_FIELDS, allocate=None if allocate is in_ram else named
        )
        self._kept, self._depth = kept, field.shape[-1] if stacked else 1
        self.clear()

    @property
    def names(self) -> list[str]:
        return [self._name, self._next_name] if self._next_name else [self._name]

    def clear(self) -> None:
        self.store.clear()
        self._links = (
            StackedLinks(self.store, self._kept, self._depth)
            if self._stacked
            else Links(self.store, self._kept)
        )
        self._odd: dict[int, ndarray] = {}  # next stacks that are not their stack moved on
        self._expected: ndarray | None = None  # what a row must be to follow the newest

    def add(self, rows: Columns) -> None:
        """At most `capacity` rows."""
        store, values = self.store, self._inward(rows[self._name])
        after = self._inward(rows[self._next_name]) if self._next_name else np.roll(values, -1, 1)
        known = slice(None) if self._next_name else slice(-1)  # else the newest frame is to come
        ids = store.next_id + np.arange(len(values))
        self._links.make_room(len(ids))
        slots = store.slots(ids)

        follows = np.zeros(len(ids), bool)
        follows[1:] = _same(_part(values[1:], known), _part(after[:-1], known))
        if self._expected is not None and ids[0] > store.first_id:
            follows[0] = _same(_part(values[:1], known), _part(self._expected, known))[0]
        self._expected = after[-1:].copy()
        if self._stacked and self._next_name:
            for slot in slots if self._odd else ():
                self._odd.pop(slot, None)
            for row in np.flatnonzero(~_same(values[:, 1:], after[:, :-1])):
                self._odd[slots[row]], follows[row + 1 : row + 2] = after[row].copy(), False
                self._expected = None if row == len(ids) - 1 else self._expected

        store.write(slots, self._links.kept({"obs": values}))
        previous = np.where(follows, store.slots(ids - 1), -1)
        self._links.append(slots, previous, {"obs": values}, {"obs": after})

    def read(self, slots: ndarray) -> Columns:
        found = [self._links.obs(slots)["obs"]]
        if self._next_name:
            found.append(self._links.next_obs(slots)["obs"])
            for row, slot in enumerate(slots.tolist() if self._odd else ()):
                if slot in self._odd:
                    found[1][row] = self._odd[slot]
        if self._stacked:
            found = [np.ascontiguousarray(np.moveaxis(stacks, 1, -1)) for stacks in found]
        return dict(zip(self.names, found, strict=True))

    def _inward(self, rows: ndarray) -> ndarray:
        """cpprb stacks along the last axis, and the links along the first of a row."""
        return np.moveaxis(rows, -1, 1) if self._stacked else rows


def _part(rows: ndarray, frames: slice) -> ndarray:
    return rows[:, frames] if frames.stop else rows


def _same(one: ndarray, other: ndarray) -> ndarray:
    return (one == other).all(axis=tuple(range(1, one.ndim)))

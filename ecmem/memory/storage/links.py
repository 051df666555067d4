"""The links between steps, and the observations at which trajectories end."""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray

from ecmem.core.batches import all_true, rows_of
from ecmem.core.compiled import kernel
from ecmem.core.fields import Columns, Field
from ecmem.memory.storage.store import Store

LINK_FIELDS = {name: Field.of(name, np.int32) for name in ("successor", "predecessor", "tail")}


class Links:
    """Links a store's steps, so that each observation is kept once. A link of -1 is none.

    The columns `successor` and `predecessor` hold slots. A successor is newer than its step and so
    outlives it, which lets its observation serve as that step's next observation.

    A step with no successor is a *tail*. The column `tail` holds the row of `final_obs` that has
    its next observation, and `tail_slots` leads back from that row. `tail_count` rows are in use.
    """

    def __init__(self, store: Store, observation_fields: Mapping[str, Field]) -> None:
        self._store = store
        self.tail_count = 0
        self.tail_slots = np.zeros(1, np.int32)
        self.final_obs = {
            name: np.zeros((1, *field.shape), field.dtype)
            for name, field in observation_fields.items()
        }

    def kept(self, obs: Columns) -> Columns:
        """What a row holds of its observation."""
        return obs

    def require_following(self, obs: Columns, next_obs: Columns) -> None:
        """Refuse observations that could not be read back from what is `kept` of them."""

    def obs(self, slots: ndarray) -> Columns:
        """The observations [N, ...] of the steps in `slots` [N]."""
        return self._store.read(self.final_obs.keys(), slots)

    def next_obs(self, slots: ndarray) -> Columns:
        """The next observations [N, ...] of the steps in `slots` [N]."""
        successors = self._store.columns["successor"][slots]
        tails = np.flatnonzero(successors < 0)
        successors[tails] = 0  # any slot will do, since these rows are replaced below
        next_obs = self._store.read(self.final_obs.keys(), successors)
        final_rows = self._store.columns["tail"][slots[tails]]
        for name, column in next_obs.items():
            column[tails] = self.final_obs[name][final_rows]
        return next_obs

    def ends_at(self, slot: int, obs: Columns) -> bool:
        """Whether `obs` is the next observation of the tail in `slot`."""
        final_row = self._store.columns["tail"][slot]
        for name, column in self.final_obs.items():
            if not all_true(column[final_row] == obs[name]):
                return False
        return True

    def extend(self, tail: int, slot: int, next_obs: Columns, count: int = 1) -> None:
        """Let the `count` new steps from `slot` on follow the one in `tail`, and each other.

        `next_obs` is that of the last of them, which takes over the old tail's final row.
        """
        columns = self._store.columns
        final_row = columns["tail"][tail]
        new_tail = _link_run(
            columns["successor"], columns["predecessor"], columns["tail"], tail, slot, count
        )
        self._set_tail(final_row, new_tail, self.kept(next_obs))

    def append(self, slots: ndarray, previous: ndarray, obs: Columns, next_obs: Columns) -> None:
        """Link N new steps, each to its slot in `previous` [N]: a tail, another of them, or -1."""
        successors = self._store.columns["successor"]
        final_rows = self._store.columns["tail"]
        successors[slots] = -1
        final_rows[slots] = -1
        self._store.columns["predecessor"][slots] = previous

        linked = previous >= 0
        continued = previous[linked]
        for old_tail in continued[final_rows[continued] >= 0]:
            self._drop_tail(old_tail)
        successors[continued] = slots[linked]

        new_tails = np.flatnonzero(successors[slots] < 0)
        new_rows = self._reserve_final_rows(len(new_tails))
        self._set_tail(new_rows, slots[new_tails], self.kept(rows_of(next_obs, new_tails)))

    def make_room(self, count: int) -> None:
        """Give out `count` ids, and unlink the steps whose slots they take."""
        store = self._store
        store.reserve(count)
        first_id = store.first_id
        new_first_id = min(store.next_id + count - store.capacity, store.next_id)
        evicted = new_first_id - first_id
        if evicted == 1:
            self._evict(store.slots(first_id))
        elif evicted > 1:
            self._evict_all(store.slots(first_id), evicted)
        store.next_id += count

    def restore(self, successors: ndarray, tail_slots: ndarray, final_obs: Columns) -> None:
        """Link all of the store's live rows at once, from what a file holds."""
        store = self._store
        linked = np.flatnonzero(successors >= 0)
        store.live("successor")[:] = successors
        store.live("predecessor")[:] = -1
        store.columns["predecessor"][successors[linked]] = linked
        store.live("tail")[:] = -1
        store.columns["tail"][tail_slots] = np.arange(len(tail_slots))
        self.tail_count = len(tail_slots)
        if self.tail_count:
            self.tail_slots = tail_slots.astype(np.int32)
            self.final_obs = {
                name: np.require(rows, requirements=["C_CONTIGUOUS", "WRITEABLE"])
                for name, rows in final_obs.items()
            }

    def _evict(self, slot: int) -> None:
        successor = self._store.columns["successor"][slot]
        if successor >= 0:
            self._store.columns["predecessor"][successor] = -1
        else:
            self._drop_tail(slot)

    def _evict_all(self, first: int, count: int) -> None:
        """Evict the `count` slots from `first` on. Links among them need no undoing."""
        for slot in _last_within(self._store.columns["successor"], first, count).tolist():
            self._evict(slot)

    def _reserve_final_rows(self, count: int) -> ndarray:
        """`count` more rows of `final_obs`, which doubles in size when it is full."""
        rows = self.tail_count + np.arange(count)
        self.tail_count += count
        if self.tail_count > len(self.tail_slots):
            size = min(max(self.tail_count, 2 * len(self.tail_slots)), self._store.capacity)
            self.tail_slots = _grown(self.tail_slots, size)
            self.final_obs = {name: _grown(column, size) for name, column in self.final_obs.items()}
        return rows

    def _drop_tail(self, slot: int) -> None:
        """Free that step's row of `final_obs`. The last row moves into it, to leave no gap."""
        final_rows = self._store.columns["tail"]
        self.tail_count -= 1
        last_row = self.tail_count
        last_obs = rows_of(self.final_obs, last_row)
        self._set_tail(final_rows[slot], self.tail_slots[last_row], last_obs)
        final_rows[slot] = -1

    def _set_tail(self, row: int | ndarray, slot: int | ndarray, final_obs: Columns) -> None:
        """Make the step in `slot` a tail, whose next observation goes in that `row`."""
        self._store.columns["successor"][slot] = -1
        self._store.columns["tail"][slot] = row
        self.tail_slots[row] = slot
        for name, column in self.final_obs.items():
            column[row] = final_obs[name]


@kernel
def _link_run(
    successors: ndarray,
    predecessors: ndarray,
    final_rows: ndarray,
    tail: int,
    slot: int,
    count: int,
) -> int:
    """Link the `count` slots from `slot` on in a row after `tail`, and return the last of them."""
    for _ in range(count):
        successors[tail] = slot
        final_rows[tail] = -1
        predecessors[slot] = tail
        tail = slot
        slot = slot + 1 if slot + 1 < len(successors) else 0
    return tail


@kernel
def _last_within(successors: ndarray, first: int, count: int) -> ndarray:
    """Of the `count` slots from `first` on, those that have no successor among them."""
    capacity = len(successors)
    lasts = np.empty(count, np.int64)
    found = 0
    slot = first
    for _ in range(count):
        successor = successors[slot]
        offset = successor - first
        if offset < 0:  # past the ring's seam
            offset += capacity
        if successor < 0 or offset >= count:
            lasts[found] = slot
            found += 1
        slot = slot + 1 if slot + 1 < capacity else 0
    return lasts[:found]


def _grown(array: ndarray, size: int) -> ndarray:
    """A copy of `array`, padded with zeros to `size` rows."""
    grown = np.zeros((size, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown

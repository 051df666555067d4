"""Which of a memory's M steps an explorer's page holds, beside those that are on its map.

A row is a step's place among `memory.ids()`.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy import ndarray

RANKED = 12  # the first so many of each list on the page are those of the whole memory

_MAX_SLICE = 5000  # steps of one trajectory, around the step for which it is held


class Trajectories:
    """The K trajectories of a memory, from its `columns`, each [M].

    Attributes:
        lengths: [K].
        paid: [K], the sum of each one's rewards.
        peaks: [K], the row of each one's largest credit, or else of its largest reward.
    """

    def __init__(self, columns: Mapping[str, ndarray]) -> None:
        self._owners = columns["trajectory"] - 1
        self._times = columns["time"]
        self.lengths = np.bincount(self._owners)
        self.paid = np.bincount(self._owners, columns["reward"])
        self._ends = np.cumsum(self.lengths)
        self._in_order = np.argsort(self._owners, kind="stable")
        earned = np.abs(columns.get("credit", columns["reward"]))
        self.peaks = np.lexsort((earned, self._owners))[self._ends - 1]

    def around(self, row: int, count: int = _MAX_SLICE) -> ndarray:
        """The rows of that step's trajectory: the `count` nearest to it, if there are more."""
        owner = self._owners[row]
        length = self.lengths[owner]
        members = self._in_order[self._ends[owner] - length : self._ends[owner]]
        first = max(min(self._times[row] - count // 2, length - count), 0)
        return members[first : first + count]

    def best(self) -> ndarray:
        """The `peaks` from the best paid to the worst, and the newest of equals first."""
        return self.peaks[np.argsort(self.paid, kind="stable")[::-1]]

    def worst(self) -> ndarray:
        """The `peaks` from the worst paid to the best, and the newest of equals first."""
        return self.peaks[np.argsort(-self.paid, kind="stable")[::-1]]

    def newest(self) -> ndarray:
        """The last row of each, from the newest to the oldest."""
        return self._in_order[self._ends - 1][::-1]


def furthest_from_zero(values: ndarray) -> ndarray:
    """The rows of the `RANKED` greatest sizes among `values` [M]; the newest of equals first."""
    known = np.flatnonzero(np.isfinite(values))
    return known[np.argsort(np.abs(values[known]), kind="stable")[::-1][:RANKED]]


def rows_to_hold(
    columns: Mapping[str, ndarray], trajectories: Trajectories, on_the_map: ndarray, room: int
) -> ndarray:
    """The rows of the map, the first of each list, and whole trajectories of up to `room` more.

    Args:
        columns: the memory's figures, each [M].
        trajectories: of those columns.
        on_the_map: rows.
        room: a number of steps.
    """
    held = np.zeros(len(columns["reward"]), bool)
    held[on_the_map] = True
    if np.count_nonzero(~held) <= room:
        return np.arange(len(held))
    for values in columns.values():
        held[furthest_from_zero(values)] = True
    held[trajectories.best()[:RANKED]] = True
    held[trajectories.worst()[:RANKED]] = True

    for row in _by_interest(columns, trajectories):
        members = trajectories.around(row, count=min(_MAX_SLICE, max(room, 1)))
        room -= int(np.count_nonzero(~held[members]))
        held[members] = True
        if room <= 0:
            break
    return np.flatnonzero(held)


def _by_interest(columns: Mapping[str, ndarray], trajectories: Trajectories) -> Iterator[int]:
    """The critic's worst steps; then those of the best, the worst and the newest in turn."""
    if "error" in columns:
        yield from furthest_from_zero(columns["error"]).tolist()
    for rows in zip(trajectories.best(), trajectories.worst(), trajectories.newest(), strict=True):
        yield from map(int, rows)

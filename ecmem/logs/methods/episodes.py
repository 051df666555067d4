"""A log as arrays: whole episodes, laid end to end."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel

MIN_EPISODES = 10  # for held-out episodes to tell anything

_LONG = 10  # steps


@dataclass(frozen=True)
class Episodes:
    """N steps of E episodes, among K levels of the action.

    Attributes:
        obs: The flattened observations, [N, D].
        actions: The level that was taken, [N].
        rewards: What each step earned, less any cost, [N].
        costs: That cost, [N].
        times: Each step's place in its episode, from 0, [N].
        allowed: Which levels could be taken, [N, K].
        probs: The probability that the log gives for the level taken, or NaN, [N].
        truncated: Whether the record stops after a step though the episode did not end, [N].
    """

    obs: ndarray
    actions: ndarray
    rewards: ndarray
    costs: ndarray
    times: ndarray
    allowed: ndarray
    probs: ndarray
    truncated: ndarray

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def ids(self) -> ndarray:
        """Each step's episode [N], numbered from 0."""
        return np.cumsum(self.times == 0) - 1

    @cached_property
    def groups(self) -> ndarray:
        """The group [N] that each step is held out with: its episode, or a slice of one of few."""
        if self.count >= MIN_EPISODES:
            return self.ids
        return np.arange(len(self)) * MIN_EPISODES // len(self)

    @cached_property
    def last(self) -> ndarray:
        """Whether each step [N] is the last of its record."""
        return np.append(self.times[1:] == 0, True)

    @cached_property
    def lost(self) -> ndarray:
        """Whether the record is cut off after each step [N], sooner than the longest ends.

        If no episode ever terminates, the records themselves say how long an episode is.
        """
        if self.truncated[self.last].all():
            return np.zeros(len(self), bool)
        return self.truncated & (self.times < self.times.max())

    @cached_property
    def by_time(self) -> list[ndarray]:
        """For each time from 0, the indices of the steps at it."""
        order = np.argsort(self.times, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.times))[:-1])

    @property
    def count(self) -> int:
        """E, the number of episodes."""
        return len(self.by_time[0])

    @property
    def horizon(self) -> int:
        """The length of the longest episode."""
        return len(self.by_time)

    @property
    def is_long(self) -> bool:
        """Whether a step's own effect may be lost in the noise of the steps that follow it."""
        return self.horizon >= _LONG

    def totals(self, values: ndarray) -> ndarray:
        """The sum [E] of `values` [N] over each episode."""
        return np.bincount(self.ids, weights=values)

    def means_by_time(self, values: ndarray) -> ndarray:
        """For each step [N], the mean of `values` [N] over the steps at the same time."""
        return (np.bincount(self.times, values) / np.bincount(self.times))[self.times]

    def following(self, values: ndarray) -> ndarray:
        """The next step's entry of `values` [N], or 0 after an episode's last."""
        return np.where(self.last, 0, np.roll(values, -1))

    def sums_to_go(self, values: ndarray, decay: float) -> ndarray:
        """sums[t] = values[t] + decay × sums[t + 1], within each episode. Both are [N]."""
        return _sums_to_go(values.astype(float), self.last, decay)

    def sums_before(self, values: ndarray) -> ndarray:
        """The sum of `values` [N, ...] over the earlier steps of each step's episode."""
        totals = np.zeros(values.shape)
        totals[1:] = np.cumsum(values[:-1], axis=0, dtype=float)
        return totals - totals[np.arange(len(self)) - self.times]

    def only(self, kept: ndarray) -> "Episodes":
        """The episodes that the mask `kept` [E] selects."""
        rows = kept[self.ids]
        return Episodes(*(getattr(self, field.name)[rows] for field in fields(self)))


@kernel
def _sums_to_go(values: ndarray, last: ndarray, decay: float) -> ndarray:
    sums = values.copy()
    for row in range(len(sums) - 2, -1, -1):
        if not last[row]:
            sums[row] += decay * sums[row + 1]
    return sums

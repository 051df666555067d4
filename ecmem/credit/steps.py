"""The arrays of steps that credit is fitted on, and where they come from."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray

GOES_ON = 0
TRUNCATED = 1
TERMINATED = 2


class Inputs(NamedTuple):
    """Steps' observations, actions and next observations, each flattened to [N, D]."""

    obs: ndarray
    action: ndarray
    next_obs: ndarray

    def only(self, rows: ndarray | slice) -> "Inputs":
        return Inputs(self.obs[rows], self.action[rows], self.next_obs[rows])

    def column(self, index: int) -> ndarray:
        """One input [N], counting through `obs`, then `action`, then `next_obs`."""
        for part in self:
            if index < part.shape[1]:
                return part[:, index]
            index -= part.shape[1]
        raise IndexError("there is no such input")


class Slices(NamedTuple):
    """Slices of trajectories, laid end to end. Each array is [T]."""

    slots: ndarray  # by which a `Source` knows the steps
    times: ndarray  # from 0 within each slice
    rewards: ndarray
    ends: ndarray  # GOES_ON, TRUNCATED or TERMINATED
    afterwards: ndarray  # what `pay` has added to the reward; NaN where it was not called
    pending: ndarray

    @classmethod
    def of_an_episode(cls, rewards: ndarray, terminated: bool) -> "Slices":
        """One whole episode, with nothing pending."""
        times = np.arange(len(rewards))
        ends = np.full(len(times), GOES_ON)
        ends[-1] = TERMINATED if terminated else TRUNCATED
        afterwards = np.full(len(times), np.nan)
        return cls(times, times, rewards, ends, afterwards, np.zeros(len(times), bool))

    def only(self, rows: ndarray | slice) -> "Slices":
        return Slices(*(column[rows] for column in self))

    @property
    def terminated(self) -> ndarray:
        return self.ends == TERMINATED

    @property
    def paid_later(self) -> ndarray:
        """Whether each step has had a payment since it was stored, or awaits one."""
        return self.pending | ~np.isnan(self.afterwards)

    @property
    def marked(self) -> ndarray:
        """Whether each step closes a segment, whatever its reward."""
        return (self.ends != GOES_ON) | self.paid_later

    @property
    def paid_at_once(self) -> ndarray:
        return self.rewards - np.nan_to_num(self.afterwards)

    def split(self, closes: ndarray) -> tuple[ndarray, ndarray]:
        """The last row [B] and the size [B] of each segment. A slice's end also ends one."""
        ends_a_slice = np.r_[self.times[1:] == 0, True]
        lasts = np.flatnonzero(closes | ends_a_slice)
        return lasts, np.diff(lasts, prepend=-1)


class Source(Protocol):
    """Stored steps, of which a fit reads a sample."""

    @property
    def has_later_payments(self) -> bool:
        """Whether any step has been paid after it was stored."""

    def __len__(self) -> int: ...

    def some_inputs(self, count: int, rng: np.random.Generator) -> Inputs:
        """The inputs of at most `count` random steps."""

    def short_slices(self, steps: int, rng: np.random.Generator) -> Slices:
        """About so many steps from all over, with the ends of trajectories among them."""

    def trajectories(self, steps: int, limits: tuple[int, int], rng: np.random.Generator) -> Slices:
        """Whole trajectories of about so many steps in all. `limits` bound their number."""

    def inputs(self, slots: ndarray) -> Inputs:
        """The inputs of those steps."""

    def begins_an_episode(self, steps: Slices) -> ndarray:
        """For each step [T], whether its slice starts at the first step of an episode."""

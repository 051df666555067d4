"""What a log's models may know of an episode's past.

The state is linear in what has happened, so a policy's file updates it with two products:

    state' = state @ keep + [obs, one_hot(level), 1] @ write
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy import ndarray

from ecmem.logs.methods.episodes import Episodes
from ecmem.logs.methods.levels import Levels

_MAX_COUNTED = 8  # levels that have a count of their own
_MAX_WATCHED = 24  # observations whose earlier values are kept


@dataclass(frozen=True)
class History:
    """The state holds the number of steps so far, then the sum of all their events, and then each
    of the last `lags` events. An event is a step's `watched` observations and its action's summary.

    Attributes:
        obs_size: D, the width of an observation.
        watched: The indices of the observations that are remembered.
        summary: What is remembered of each level, [K, J].
        lags: How many of the latest steps are remembered one by one.
    """

    obs_size: int
    watched: ndarray
    summary: ndarray
    lags: int

    @classmethod
    def of(cls, log: Episodes, levels: Levels, lags: int) -> "History":
        """It watches the observations that change most often within an episode."""
        changes = np.count_nonzero(np.diff(log.obs, axis=0)[log.times[1:] > 0], axis=0)
        watched = np.argsort(-changes, kind="stable")[:_MAX_WATCHED]
        watched = np.sort(watched[changes[watched] > 0])
        summary = levels.values.astype(float)
        if not levels.continuous:
            counts = np.bincount(log.actions, minlength=len(levels))
            counted = np.sort(np.argsort(-counts, kind="stable")[:_MAX_COUNTED])
            summary = np.eye(len(levels))[:, counted[-1:] if len(levels) == 2 else counted]
        return cls(log.obs.shape[1], watched, summary, min(lags, log.horizon - 1))

    @property
    def event_size(self) -> int:
        return self.summary.shape[1] + len(self.watched)

    @property
    def size(self) -> int:
        """S, the width of the state. It is 0 if nothing is remembered."""
        return 1 + self.event_size * (1 + self.lags) if self.lags else 0

    @cached_property
    def keep(self) -> ndarray:
        """[S, S]: the count and the sums stay, and each recent event moves back a place."""
        summed = 1 + self.event_size
        keep = np.eye(self.size, k=self.event_size)
        keep[:summed] = np.eye(self.size)[:summed]
        return keep

    @cached_property
    def write(self) -> ndarray:
        """[D + K + 1, S]: a step adds 1 to the count, and its event to the sums and as the last."""
        count, parts = self.summary.shape
        event = np.zeros((self.obs_size + count + 1, self.event_size))
        event[self.obs_size : -1, :parts] = self.summary
        event[self.watched, parts + np.arange(len(self.watched))] = 1
        write = np.zeros((len(event), self.size))
        if self.size:
            write[-1, 0] = 1
            write[:, 1 : 1 + 2 * self.event_size] = np.tile(event, 2)
        return write

    def after(self, state: ndarray, obs: ndarray, levels: ndarray) -> ndarray:
        """The state [N, S] once those `levels` [N] have been taken at `obs` [N, D]."""
        seen = obs[:, self.watched] @ self.write[self.watched]
        return state @ self.keep + seen + self.write[self.obs_size + levels] + self.write[-1]

    def along(self, log: Episodes) -> ndarray:
        """The state [N, S] before each step of a log."""
        if not self.size:
            return np.zeros((len(log), 0))
        events = np.column_stack([self.summary[log.actions], log.obs[:, self.watched]])
        parts = [log.times, log.sums_before(events)]
        for lag in range(1, self.lags + 1):
            parts.append(np.where(log.times[:, None] >= lag, np.roll(events, lag, axis=0), 0))
        return np.column_stack(parts)

    def counted_levels(self) -> list[int]:
        """The choices whose counts the state tells. Of two, one's count gives the other's."""
        if len(self.summary) == 2:
            return [0, 1]
        return self.summary.argmax(axis=0).tolist()

    def action_entries(self) -> ndarray:
        """The indices of the state's entries that tell of actions."""
        entries = np.arange(1, self.size)
        return entries[(entries - 1) % self.event_size < self.summary.shape[1]]

    def names(self, obs_names: list[str], level_names: list[str], continuous: bool) -> list[str]:
        """What each entry of the state is, in words. With doses, `level_names` name the action."""
        if not self.size:
            return []
        seen = [obs_names[index] for index in self.watched]
        if continuous:
            taken = level_names
            sums = [f"total {name} so far" for name in taken]
        else:
            taken = [level_names[level] for level in self.summary.argmax(axis=0)]
            sums = [f"count of {name} so far" for name in taken]
        names = ["steps so far", *sums, *(f"total {name} so far" for name in seen)]
        for lag in range(1, self.lags + 1):
            ago = "a step ago" if lag == 1 else f"{lag} steps ago"
            names += [f"{name} {ago}" for name in (*taken, *seen)]
        return names

"""A time limit that the observation shows is a real end (Pardo et al., 2018).

A truncated step is bootstrapped, as if the episode went on. But where an input counts the time, the
state at the limit is never acted in, so nothing teaches the critic its value. Its guess there then
spreads to every earlier step, and the policy prepares for a future that does not come.
"""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.features import flatten
from ecmem.memory.episodic import EpisodicMemory
from ecmem.policy.base import Observations

DEADLINE_COLUMN = "deadline"

_NEWEST_ENDS = 20
_MIN_ENDS = 5
_AGREEING = 0.8  # of those ends; a resume or a worker's death truncates an episode anywhere
_NEWEST_STEPS = 2000


class Deadline(NamedTuple):
    """The flat observation's `column` has that `value` at the time limit, and at no other step."""

    column: int
    value: float

    def is_reached(self, space: spaces.Space, obs: Observations) -> ndarray:
        """Whether each [N] of those observations is at the time limit."""
        return flatten(space, obs)[:, self.column] == self.value


def find_deadline(memory: EpisodicMemory) -> Deadline | None:
    """That of the memory's newest episodes, if they show one."""
    graph = memory.graph
    store = graph.store
    is_cut = graph.oldest_first(store.live("truncated") & ~store.live("terminated"))
    last_slots = store.slots(store.first_id + np.flatnonzero(is_cut)[-_NEWEST_ENDS:])
    if len(last_slots) < _MIN_ENDS:
        return None

    def obs_at(slots: ndarray) -> ndarray:
        return flatten(memory.observation_space, graph.read_obs(slots))

    finals = flatten(memory.observation_space, graph.read_next_obs(last_slots))
    usual = np.median(finals, axis=0)
    has_just_come = (finals == usual) & (obs_at(last_slots) != usual)
    columns = np.flatnonzero(has_just_come.mean(axis=0) >= _AGREEING)
    if not len(columns):
        return None
    newest = obs_at(store.newest_slots(_NEWEST_STEPS))
    is_unseen = np.all(newest[:, columns] != usual[columns], axis=0)
    if not is_unseen.any():
        return None
    column = int(columns[is_unseen][0])
    return Deadline(column, float(usual[column]))


def describe_deadline(on: bool) -> str:
    """The log's line for a change in `DEADLINE_COLUMN`."""
    if on:
        return "The observation shows the time limit coming, so nothing is expected after it."
    return "The time limit no longer shows in the observation, so values go on past it."

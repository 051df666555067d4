"""Inputs that take the same course in every segment, as the day does in episodes of one length.

Any curve of such a clock has the same sum in every segment. So payments cannot show what a day
earns by itself, and whatever curve a model gives it is no cause. It can only change what other
inputs or an action earn.
"""

import numpy as np
from numpy import ndarray

from ecmem.memory.redistribution.slices import Reader
from ecmem.memory.redistribution.steps import StoredSteps

_LATEST_STEPS = 8192  # that are compared
_KNOTS = 32


def clock_columns(graph: StoredSteps, closes: ndarray) -> ndarray:
    """Those columns of the flat observation. `closes` marks the slots that close a segment."""
    store = graph.store
    reader = Reader(graph)
    ids = np.arange(max(store.first_id, store.next_id - _LATEST_STEPS), store.next_id)
    steps = reader.slices(store.slots(ids))
    lasts, sizes = steps.split(closes[steps.slots])
    firsts = lasts - sizes + 1
    begins = (steps.times[firsts] > 0) | reader.begins_an_episode(steps)[firsts]
    is_whole = begins & closes[steps.slots[lasts]]
    if is_whole.sum() < 2 or np.ptp(sizes[is_whole]):
        return np.zeros(0, int)

    rows = firsts[is_whole, None] + np.arange(sizes[is_whole][0])
    courses = reader.inputs(steps.slots[rows.ravel()]).obs.reshape(*rows.shape, -1)
    return np.flatnonzero((courses == courses[0]).all(axis=(0, 1)))


def beyond_a_curve(changes: ndarray, before: ndarray, after: ndarray) -> ndarray:
    """What no curve of a clock explains of the `changes` [N] that came of setting it anew.

    It showed `before` [N], and was set to `after` [N].
    """
    knots = np.unique(np.quantile(before, np.linspace(0, 1, _KNOTS), method="nearest"))
    hinges = np.maximum(after[:, None] - knots, 0) - np.maximum(before[:, None] - knots, 0)
    return changes - hinges @ np.linalg.lstsq(hinges, changes, rcond=None)[0]

"""Contrastive triples: a step, its successor, and a step that is no neighbour of it in time."""

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError


def draw_triples(
    successors: ndarray, predecessors: ndarray, count: int, rng: np.random.Generator
) -> tuple[ndarray, ndarray, ndarray]:
    """Slots of anchors, positives and negatives, each [count].

    The anchor is uniform over steps with a successor. The negative is uniform over all steps but
    the pair and the two that adjoin it, so that it suits either member as the anchor.
    """
    size = len(successors)
    anchors = _draw_anchors(successors, predecessors, count, rng)
    positives = successors[anchors].astype(np.int64)
    barred = np.stack([predecessors[anchors], anchors, positives, successors[positives]])
    negatives = rng.integers(size - (barred >= 0).sum(axis=0))
    for slots in np.sort(np.where(barred < 0, size, barred), axis=0):
        negatives += negatives >= slots
    return anchors, positives, negatives


def _draw_anchors(
    successors: ndarray, predecessors: ndarray, count: int, rng: np.random.Generator
) -> ndarray:
    def usable(slots: ndarray) -> ndarray:
        slots = slots[successors[slots] >= 0]
        adjoining = 1 * (predecessors[slots] >= 0) + (successors[successors[slots]] >= 0)
        return slots[2 + adjoining < len(successors)]

    anchors = usable(rng.integers(len(successors), size=2 * count))[:count]
    if len(anchors) < count:  # few steps are linked, so look at them all
        if not len(candidates := usable(np.arange(len(successors)))):
            raise InputError("a triple needs two linked steps and one apart from them; add steps")
        anchors = np.r_[anchors, rng.choice(candidates, count - len(anchors))]
    return anchors

"""Drawing windows of linked steps so that no row is favoured by where it lies.

A trajectory of T steps has windows that start from -(W - 1) to T - 1, clipped to it, so each row is
in exactly W of them. A window's chance is in proportion to the mean mass of its rows, where a
row's mass is its priority ** alpha.

A row drawn by mass, with a uniform offset, picks a window by its *total* mass; accepting that with
chance 1 / length leaves the mean. This needs no list of trajectories.

Cutting the draw off at `count` rows would favour the start of a window and short windows. So the
first window is always accepted, and entered at a uniform position: the rows then form a stationary
renewal process, and every position in it has the same distribution, for any `count`.
"""

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel
from ecmem.memory.sampling import RECENT_SHARE
from ecmem.memory.storage.blocks import find


@kernel
def _walk(links: ndarray, slot: int, max_links: int) -> tuple[int, int]:
    """Follow at most `max_links` links; return the slot reached and the number followed."""
    followed = 0
    while followed < max_links and links[slot] >= 0:
        slot = links[slot]
        followed += 1
    return slot, followed


@kernel
def _any_slot(size: int, recent: tuple[int, int], rng: np.random.Generator) -> int:
    first_recent, recent_count = recent
    if recent_count and rng.random() < RECENT_SHARE:
        return (first_recent + int(rng.random() * recent_count)) % size
    return int(rng.random() * size)


@kernel
def draw_windows(
    successors: ndarray,
    predecessors: ndarray,
    tree: tuple[ndarray, ndarray] | None,
    recent: tuple[int, int],
    count: int,
    width: int,
    rng: np.random.Generator,
) -> tuple[ndarray, ndarray]:
    """The slots [M] of windows laid end to end, and each row's next row [M] or -1.

    The first `count` rows are the draw; up to `width - 1` more complete the last window.
    `tree` is a sum tree and its rows' masses, or None. Then masses are equal, but for the
    `recent` steps, which are as `recent_slots` gives them.
    """
    slots = np.empty(count + width, np.int64)
    following = np.empty(count + width, np.int32)
    filled = 0
    while filled < count:
        if tree is None:
            anchor = _any_slot(len(successors), recent, rng)
        else:
            sums, masses = tree
            anchor = find(sums, masses, rng.random() * sums[1])
        offset = int(rng.random() * width)

        # A length of L is within this bound with chance 1 / L. It is drawn first, so that the walks
        # over a window that will be rejected can stop early.
        is_first = filled == 0
        max_length = width if is_first else int(min(1.0 / (1.0 - rng.random()), width))
        slot, before = _walk(predecessors, anchor, min(offset, max_length))
        _, after = _walk(successors, anchor, min(width - 1 - offset, max_length - before))
        length = before + 1 + after
        if length > max_length:
            continue

        if is_first:
            slot, skipped = _walk(successors, slot, int(rng.random() * length))
            length -= skipped
        for _ in range(length):
            slots[filled] = slot
            following[filled] = filled + 1
            filled += 1
            slot = successors[slot]
        following[filled - 1] = -1
    return slots[:filled], following[:filled]


@kernel
def effective_masses(
    successors: ndarray,
    predecessors: ndarray,
    masses: ndarray,
    slots: ndarray,
    following: ndarray,
    width: int,
) -> ndarray:
    """Each drawn row's true chance, as a mass [M]: the mean over its W windows of their mean mass.

    `slots` [M] and `following` [M] are as `draw_windows` gives them.
    """
    result = np.empty(len(slots))
    nearby = np.empty(3 * width)  # the masses of a drawn window, and of W - 1 steps on either side
    window_means = np.empty(2 * width)  # of every window that overlaps the drawn one
    begin = 0
    for end in np.flatnonzero(following < 0) + 1:
        length = end - begin
        slot, before = _walk(predecessors, slots[begin], width - 1)
        _, after = _walk(successors, slots[end - 1], width - 1)
        span = before + length + after
        for index in range(span):
            nearby[index] = masses[slot]
            slot = successors[slot]
        for index in range(length + width - 1):
            stop = before + index + 1
            window_means[index] = nearby[max(stop - width, 0) : min(stop, span)].mean()
        for index in range(length):
            result[begin + index] = window_means[index : index + width].mean()
        begin = int(end)
    return result

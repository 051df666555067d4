"""Segment trees in flat float64 arrays: the root at 1, node i's children at 2i and 2i + 1."""

import numpy as np
from numpy import ndarray

from ecmem.compiled import kernel

SUM, MIN, MAX = range(3)


def empty_tree(capacity: int) -> ndarray:
    """A tree whose second half is its leaves. Zero stands for empty, so unused ones take no RAM."""
    return np.zeros(2 << (capacity - 1).bit_length())


def leaves(tree: ndarray) -> ndarray:
    return tree[len(tree) // 2 :]


@kernel
def assign(tree: ndarray, operation: int, slots: ndarray, values: ndarray) -> None:
    """Set leaves, in order. Parents are recomputed from their children, so no error builds up."""
    for index in range(len(slots)):
        node, value = len(tree) // 2 + slots[index], values[index]
        while node >= 1 and tree[node] != value:
            tree[node], sibling = value, tree[node ^ 1]
            if operation == SUM:
                value += sibling
            elif operation == MIN and value > 0 and sibling > 0:
                value = min(value, sibling)
            else:
                value = max(value, sibling)
            node //= 2


@kernel
def find(tree: ndarray, mass: float) -> int:
    """The leaf of a SUM tree at which the running sum passes `mass`. It is never an empty one."""
    node = 1
    while node < len(tree) // 2:
        node *= 2
        if mass >= tree[node] and tree[node + 1] > 0:
            mass -= tree[node]
            node += 1
    return node - len(tree) // 2


@kernel
def find_each(tree: ndarray, masses: ndarray) -> ndarray:
    slots = np.empty(len(masses), np.int64)
    for index in range(len(masses)):
        slots[index] = find(tree, masses[index])
    return slots

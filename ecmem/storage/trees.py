"""Segment trees in flat float64 arrays: the root at 1, node i's children at 2i and 2i + 1."""

import numpy as np
from numpy import ndarray

from ecmem.compiled import kernel

# To LEAST_POSITIVE, zero stands for empty, so that leaves which were never used take no RAM.
SUM, LEAST_POSITIVE, MAX, MIN = range(4)


def node_count(capacity: int) -> int:
    """The length of a tree, whose second half is its leaves."""
    return 2 << (capacity - 1).bit_length()


def leaves(tree: ndarray) -> ndarray:
    return tree[len(tree) // 2 :]


@kernel
def _combine(operation: int, one: float, other: float) -> float:
    if operation == SUM:
        return one + other
    if operation == MIN or (operation == LEAST_POSITIVE and one > 0 and other > 0):
        return min(one, other)
    return max(one, other)


@kernel
def assign(tree: ndarray, operation: int, slots: ndarray, values: ndarray) -> None:
    """Set leaves, in order. Parents are recomputed from their children, so no error builds up.

    All paths climb a level at a time, so that their waits for memory overlap.
    """
    half, count = len(tree) // 2, len(slots)
    nodes = np.empty(count, np.uint64)
    for index in range(count):
        nodes[index] = half + slots[index]
        tree[nodes[index]] = values[index]
    one = np.uint64(1)
    while count and half > 1:
        changed, half = 0, half // 2
        for index in range(count):
            node = nodes[index]
            value = _combine(operation, tree[node & ~one], tree[node | one])
            nodes[changed] = node >> one
            changed += tree[node >> one] != value
            tree[node >> one] = value
        count = changed


@kernel
def reduce(tree: ndarray, operation: int, start: int, end: int, neutral: float) -> float:
    """The operation over the leaves from `start` up to `end`."""
    result, start, end = neutral, start + len(tree) // 2, end + len(tree) // 2
    while start < end:
        if start % 2:
            result = _combine(operation, result, tree[start])
        if end % 2:
            result = _combine(operation, result, tree[end - 1])
        start, end = (start + 1) // 2, end // 2
    return result


@kernel
def _descend(tree: ndarray, node: int, mass: float) -> tuple[int, float]:
    left = tree[2 * node]
    right = (mass >= left) & (tree[2 * node + 1] > 0)
    return 2 * node + right, mass - left * right


@kernel
def find(tree: ndarray, mass: float) -> int:
    """The leaf of a SUM tree at which the running sum passes `mass`. It is never an empty one."""
    node = 1
    while node < len(tree) // 2:
        node, mass = _descend(tree, node, mass)
    return node - len(tree) // 2


@kernel
def find_each(tree: ndarray, masses: ndarray) -> ndarray:
    """`find` for many masses, a level at a time, so that their waits for memory overlap."""
    nodes, left, level = np.ones(len(masses), np.int64), masses.copy(), 1
    while level < len(tree) // 2:
        for index in range(len(masses)):
            nodes[index], left[index] = _descend(tree, nodes[index], left[index])
        level *= 2
    return nodes - level

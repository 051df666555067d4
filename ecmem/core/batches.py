"""Batches: dicts of arrays with a row for each step, nested as a `Dict` space is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Batch = dict[str, Any]

STEP = "obs", "action", "reward", "next_obs", "terminated", "truncated"


def rows_of(batch: Any, which: Any) -> Any:
    """`array[which]` for every array in a batch, however it is nested."""
    if isinstance(batch, dict):
        return {name: rows_of(values, which) for name, values in batch.items()}
    return batch[which]


def leaves_of(batch: object) -> list[Any]:
    """The arrays of a batch, in the order of their sorted keys."""
    if isinstance(batch, dict):
        return [leaf for name in sorted(batch) for leaf in leaves_of(batch[name])]
    return [batch]


def joined(batches: Sequence[Any]) -> Any:
    """Batches with the same keys, concatenated along their rows."""
    if isinstance(batches[0], dict):
        return {name: joined([batch[name] for batch in batches]) for name in batches[0]}
    return np.concatenate(batches)


def all_true(flags: np.ndarray | np.bool_) -> bool:
    """As `flags.all()`, which on the few booleans of one step takes ten times as long."""
    return 0 not in flags.tobytes()


def same_rows(one: object, other: object) -> np.ndarray:
    """For two batches of N rows, whether each row is equal in all of their arrays: [N]."""
    equal = []
    for left, right in zip(leaves_of(one), leaves_of(other), strict=True):
        within_a_row = tuple(range(1, left.ndim))
        equal.append((left == right).all(axis=within_a_row))
    return np.logical_and.reduce(equal)

"""Batches: dicts of arrays with a row for each step, nested as a `Dict` space is."""

from collections.abc import Sequence
from typing import Any

import numpy as np

Batch = dict[str, Any]

STEP = "obs", "action", "reward", "next_obs", "terminated", "truncated"


def rows_of(batch: Any, which: Any) -> Any:
    """Those rows of every array in a batch, however it is nested."""
    if isinstance(batch, dict):
        return {name: rows_of(values, which) for name, values in batch.items()}
    return batch[which]


def leaves_of(batch: Any) -> list[Any]:
    if isinstance(batch, dict):
        return [leaf for name in sorted(batch) for leaf in leaves_of(batch[name])]
    return [batch]


def joined(batches: Sequence[Any]) -> Any:
    """Batches, end to end."""
    if isinstance(batches[0], dict):
        return {name: joined([batch[name] for batch in batches]) for name in batches[0]}
    return np.concatenate(batches)


def same_rows(one: Any, other: Any) -> np.ndarray:
    pairs = zip(leaves_of(one), leaves_of(other), strict=True)
    return np.logical_and.reduce([(a == b).all(axis=tuple(range(1, a.ndim))) for a, b in pairs])

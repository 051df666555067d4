"""Action masks: which of a `Discrete` space's actions are allowed.

A memory keeps them in two extra columns. A row that allows nothing there has no mask.
"""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.core.fields import as_numbers

MASK, NEXT_MASK = MASKS = "action_mask", "next_mask"


def checked_mask(mask: Any, space: spaces.Space[Any], may_be_empty: bool = False) -> Any:
    """One mask as booleans, or None for None."""
    if mask is None:
        return None
    if not isinstance(space, spaces.Discrete):
        raise InputError(f"an action mask needs Discrete actions, not {space}")
    values = as_numbers("an action mask", mask).ravel()
    if len(values) != space.n or ((values != 0) & (values != 1)).any():
        raise InputError(
            f"an action mask needs a 0 or 1 for each of {space.n} actions, not {mask!r:.60}"
        )
    if not (may_be_empty or values.any()):
        raise InputError(
            "the action mask forbids every action before the end; end the episode there"
        )
    return values != 0


def allowed(stored: ndarray) -> ndarray:
    """The rows of a column of masks, with every action where there was none."""
    return stored | ~stored.any(axis=-1, keepdims=True)


def masked(scores: ndarray, mask: ndarray | None) -> ndarray:
    return scores if mask is None else np.where(mask, scores, -np.inf)


def any_allowed(count: int, mask: ndarray | None, rng: np.random.Generator) -> int:
    """A random index."""
    return int(rng.integers(count) if mask is None else rng.choice(np.flatnonzero(mask)))


def obeying(action: Any, mask: ndarray | None, space: Any, rng: np.random.Generator | None) -> Any:
    """That action, unless it is forbidden: then a random one, or with no `rng` the first."""
    if mask is None or mask[action - space.start]:
        return action
    return int(space.start + (any_allowed(space.n, mask, rng) if rng else mask.argmax()))

"""Action masks: which options of an action's choices are allowed.

A mask [M] has a boolean for each option of each part of the space, laid end to end. A `Discrete`
space is one part, and each switch of a `MultiBinary` one is a part with the options 0 and 1. A
`Dict` or a `Tuple` has the parts of its spaces, in its own order. A `Box` has none.

A memory keeps masks in two extra columns. A row that allows nothing there has no mask.
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import COUNTABLE, Switches
from ecmem.core.errors import InputError
from ecmem.core.fields import as_numbers, tuple_keys
from ecmem.core.spaces import Path, leaf_spaces, subspaces

MASK = "action_mask"
NEXT_MASK = "next_mask"
MASKS = MASK, NEXT_MASK

MASK_KEYS = MASK, "action_masks"  # under which an `info` or an observation may hold one


def option_counts(space: spaces.Space) -> list[int]:
    """The number of options of each part that a mask covers."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    choices = [leaf for _, leaf in leaf_spaces(space) if isinstance(leaf, COUNTABLE)]
    return [count for leaf in choices for count in Switches(leaf).counts]


def mask_size(space: spaces.Space) -> int:
    """The M of a space's masks, which is 0 if it can have none."""
    return sum(option_counts(space))


def mask_in(holder: object) -> Any:
    """The mask that an `info` or a `Dict` observation holds, unchecked, or None."""
    if isinstance(holder, Mapping):
        for key in MASK_KEYS:
            if holder.get(key) is not None:
                return holder[key]
    return None


def masks_shown_in(batch: object, space: spaces.Space) -> ndarray | None:
    """The masks [N, M] in a batch of `Dict` observations, if they are of that action space.

    Of stacked frames the newest counts. A row that allows nothing, as at an end, allows all.
    """
    shown = mask_in(batch)
    if shown is None or not mask_size(space):
        return None
    size = mask_size(space)
    parts = [piece for _, piece in mask_pieces(shown, space)]
    if len(parts) == 1 and parts[0].ndim == 3 and parts[0].shape[2] == size:
        rows = parts[0][:, -1]
    else:
        rows = np.hstack([part.reshape(len(part), math.prod(part.shape[1:])) for part in parts])
    if rows.shape[1] != size or not len(rows):
        return None
    return allowed(np.array([checked_mask(row, space, may_be_empty=True) for row in rows]))


def mask_pieces(mask: object, space: spaces.Space) -> Iterator[tuple[Path, Any]]:
    """The pieces of a mask that comes as a dict or a tuple, in the space's order, with their paths.

    A piece that is None, as Gymnasium has for a `Box`, is left out.
    """
    if isinstance(mask, tuple) and mask and not np.isscalar(mask[0]):
        mask = dict(zip(tuple_keys(len(mask)), mask, strict=True))
    if not isinstance(mask, Mapping):
        if mask is not None:
            yield (), mask
        return
    parts = subspaces(space)
    keys = list(mask)
    if set(keys) <= set(parts):
        keys.sort(key=list(parts).index)
    elif keys != tuple_keys(len(keys)):
        if parts:
            raise InputError(f"an action mask has the keys {keys}, and the actions {list(parts)}")
        keys.sort()
    for key in keys:
        for path, piece in mask_pieces(mask[key], parts.get(key, space)):
            yield (key, *path), piece


def flat_mask(mask: object, space: spaces.Space) -> ndarray:
    """A copy of one mask as numbers [M]. It may be a sequence or a dict of each part's own."""
    if isinstance(mask, list | tuple) and len(mask) and not np.isscalar(mask[0]):
        mask = tuple(mask)
    elif not isinstance(mask, Mapping):
        return as_numbers("an action mask", mask).flatten()
    pieces = [flat_mask(piece, space) for _, piece in mask_pieces(mask, space)]
    return np.concatenate(pieces) if pieces else np.ones(mask_size(space))


def checked_mask(mask: object, space: spaces.Space, may_be_empty: bool = False) -> ndarray | None:
    """One mask as booleans [M], or None for None.

    With `may_be_empty`, a mask that leaves no action is returned as all False.
    """
    if mask is None:
        return None
    counts = option_counts(space)
    if not counts:
        raise InputError(
            f"an action mask needs Discrete, MultiDiscrete or MultiBinary actions, not {space}"
        )
    values = flat_mask(mask, space)
    flags = values != 0
    size = sum(counts)
    if len(values) != size or np.count_nonzero(values != flags):
        wanted = "actions" if isinstance(space, spaces.Discrete) else f"options of {space}"
        raise InputError(
            f"an action mask needs a 0 or 1 for each of {size} {wanted}, not {mask!r:.60}"
        )
    parts = [flags] if len(counts) == 1 else np.split(flags, np.cumsum(counts)[:-1])
    if all(map(np.count_nonzero, parts)):
        return flags
    if not may_be_empty:
        raise InputError(
            "the action mask forbids every action before the end; end the episode there"
        )
    return np.zeros(size, bool)


def permits(mask: ndarray, action: Any, space: spaces.Space) -> bool:
    """Whether a checked mask [M] allows that action."""
    parts_by_key = subspaces(space)
    if parts_by_key:
        if not isinstance(action, Mapping):
            action = dict(zip(parts_by_key, action, strict=True))
        ends = np.cumsum([mask_size(part) for part in parts_by_key.values()])
        each = zip(np.split(mask, ends[:-1]), parts_by_key.items(), strict=True)
        return all(permits(own, action[key], part) for own, (key, part) in each if len(own))
    if isinstance(space, spaces.Discrete):
        index = np.asarray(action).item() - int(space.start)
        return 0 <= index < len(mask) and bool(mask[int(index)])
    switches = Switches(space)
    options = np.ravel(action).astype(np.int64) - switches.first
    parts = zip(options, switches.split(mask[None]), strict=True)
    return all(0 <= option < part.size and part[0, option] for option, part in parts)


def allowed(stored: ndarray) -> ndarray:
    """The rows of a column of masks, with every action where there was none."""
    return stored | ~stored.any(axis=-1, keepdims=True)


def masked(scores: ndarray, mask: ndarray | None) -> ndarray:
    """Scores [N, A], with -inf where a mask of that shape forbids the action."""
    return scores if mask is None else np.where(mask, scores, -np.inf)

"""Where observations show their action mask, as arrays that either kind of export reads."""

import json
import math

import numpy as np
from gymnasium import spaces

from ecmem.core.masks import MASK_KEYS, mask_pieces, mask_size, option_counts
from ecmem.export.policy_arrays import About, Arrays, position
from ecmem.learning.agent import Agent


def mask_arrays(agent: Agent, flat_columns: list[int] | None) -> Arrays:
    """The arrays that find the mask in that agent's observations; none, if they show no mask.

    `shown_mask` lists the mask's pieces as JSON. Each has the `path` of a part of the observation,
    that part's `size`, and the `columns` to take from it. `mask_parts` [M, P] says which part of
    the actions each option is of.

    Args:
        flat_columns: the entries of a flattened `Dict` observation that are its mask, if any.
    """
    space = agent.observation_space
    counts = option_counts(agent.action_space)
    if not counts:
        return {}
    if isinstance(space, spaces.Dict):
        pieces = _pieces_in_dict(space, agent.action_space)
    elif flat_columns:
        pieces = [{"path": [], "size": spaces.flatdim(space), "columns": flat_columns}]
    else:
        pieces = []
    if not pieces:
        return {}
    parts = np.repeat(np.eye(len(counts), dtype=np.float32), counts, axis=0)
    return {"shown_mask": json.dumps(pieces), "mask_parts": parts}


def _pieces_in_dict(space: spaces.Dict, action_space: spaces.Space) -> list[About]:
    """The pieces of a mask of those actions, as `masks_shown_in` reads them from a `Dict`."""
    key = next((key for key in MASK_KEYS if key in space.spaces), None)
    if key is None:
        return []
    options = mask_size(action_space)
    shapes = {(key, *path): leaf.shape for path, leaf in mask_pieces(space[key], action_space)}
    pieces: list[About] = []
    for path, shape in shapes.items():
        size = math.prod(shape)
        is_stacked = len(shapes) == 1 and shape[1:] == (options,)
        first = size - options if is_stacked else 0  # of stacked frames the newest counts
        keys = [position(name) for name in path]
        pieces.append({"path": keys, "size": size, "columns": list(range(first, size))})
    found = sum(len(piece["columns"]) for piece in pieces)
    return pieces if found == options else []

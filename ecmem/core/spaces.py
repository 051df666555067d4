"""Spaces as plain data, which is how files hold them and how the old Gym's are taken in."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike

from ecmem.core.errors import InputError
from ecmem.core.fields import Field, tuple_keys

Path = tuple[str, ...]  # the keys that lead to a space within a `Dict`


def describe(space: Any) -> dict[str, Any]:
    """A space of Gymnasium or of the old Gym, in builtin values and arrays.

    A `Tuple` is described as the `Dict` that holds its values.
    """
    kinds = {kind.__name__ for kind in type(space).__mro__}
    if "Box" in kinds:
        return {"type": "Box", "low": np.array(space.low), "high": np.array(space.high)}
    if "Discrete" in kinds:
        return {
            "type": "Discrete",
            "n": int(space.n),
            "start": int(getattr(space, "start", 0)),
            "dtype": np.dtype(space.dtype).name,
        }
    if "MultiDiscrete" in kinds:
        start = getattr(space, "start", np.zeros_like(space.nvec))
        return {"type": "MultiDiscrete", "nvec": np.array(space.nvec), "start": np.array(start)}
    if "MultiBinary" in kinds:
        return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
    if "Dict" in kinds and space.spaces:
        parts = {key: describe(part) for key, part in space.spaces.items()}
        return {"type": "Dict", "spaces": parts}
    if "Tuple" in kinds and space.spaces:
        keys = tuple_keys(len(space.spaces))
        parts = {key: describe(part) for key, part in zip(keys, space.spaces, strict=True)}
        return {"type": "Dict", "spaces": parts}
    raise InputError(
        f"cannot store the space {space!r}; use Box, Discrete, MultiDiscrete, MultiBinary, Dict or "
        "Tuple (the wrapper FlattenObservation turns most others into a Box)"
    )


def build(description: dict[str, Any]) -> spaces.Space:
    """The Gymnasium space that `describe` described."""
    match description:
        case {"type": "Box", "low": low, "high": high}:
            return spaces.Box(low, high, dtype=low.dtype)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return spaces.Discrete(n, start=start, dtype=np.dtype(dtype).type)
        case {"type": "MultiDiscrete", "nvec": nvec, "start": start}:
            return spaces.MultiDiscrete(nvec, dtype=nvec.dtype, start=start)
        case {"type": "MultiBinary", "n": n}:
            return spaces.MultiBinary(n)
        case {"type": "Dict", "spaces": parts}:
            return spaces.Dict([(key, build(part)) for key, part in parts.items()])
    raise InputError(f"unknown kind of space: {description.get('type')!r}")


def as_gymnasium(space: object) -> spaces.Space:
    """A space of Gymnasium or of the old Gym as Gymnasium's, with each `Tuple` as a `Dict`."""
    return build(describe(space))


def subspaces(space: spaces.Space) -> dict[str, spaces.Space]:
    """The spaces of a `Dict` or a `Tuple`, by the keys that they are held under; or else none."""
    if isinstance(space, spaces.Tuple):
        return dict(zip(tuple_keys(len(space)), space.spaces, strict=True))
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {}


def leaf_spaces(space: spaces.Space) -> list[tuple[Path, spaces.Space]]:
    """The spaces within one that are no `Dict` or `Tuple`, in its order, each with its path."""
    parts = subspaces(space)
    if not parts:
        return [((), space)]
    return [((key, *path), leaf) for key in parts for path, leaf in leaf_spaces(parts[key])]


def shapes_of(space: spaces.Space) -> Any:
    """A space's shape, or a dict of its parts'. A lone number counts as (1,)."""
    if isinstance(space, spaces.Dict):
        return {key: shapes_of(part) for key, part in space.items()}
    return space.shape or (1,)


def widest(alike: list[Any]) -> spaces.Space:
    """A space that holds the values of all the spaces in `alike`, which have one shape."""
    first = alike[0]
    if all(space == first for space in alike):
        return first
    if isinstance(first, spaces.Dict):
        return spaces.Dict([(key, widest([space[key] for space in alike])) for key in first])
    dtype = np.result_type(*(space.dtype for space in alike))
    bounds = [_bounds_of(space) for space in alike]
    lows = np.array([np.resize(low, first.shape) for low, _ in bounds], dtype)
    highs = np.array([np.resize(high, first.shape) for _, high in bounds], dtype)
    low = np.asarray(lows.min(axis=0))
    high = np.asarray(highs.max(axis=0))
    return spaces.Box(low, high, dtype=dtype.type)


def _bounds_of(space: spaces.Space) -> tuple[ArrayLike, ArrayLike]:
    if isinstance(space, spaces.Box):
        return space.low, space.high
    bounds = Field.of("", space).bounds
    assert bounds is not None  # any other space that is stored is discrete
    return bounds

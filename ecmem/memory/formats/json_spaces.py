"""Spaces as Minari writes them in JSON. Our NPZ and HDF5 files state theirs alike."""

import json
from typing import Any

import numpy as np
from gymnasium import spaces

from ecmem.errors import InputError
from ecmem.memory.formats.limits import require_believable


def describe(space: spaces.Space[Any]) -> dict[str, Any]:
    kind: dict[str, Any] = {"type": type(space).__name__, "dtype": str(space.dtype)}
    match space:
        case spaces.Box():
            return kind | {
                "shape": space.shape,
                "low": space.low.tolist(),
                "high": space.high.tolist(),
            }
        case spaces.Discrete():
            return kind | {"start": int(space.start), "n": int(space.n)}
        case spaces.MultiDiscrete():
            return kind | {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.array(space.n).tolist()}
    assert isinstance(space, spaces.Dict)
    return {"type": "Dict", "subspaces": {key: describe(part) for key, part in space.items()}}


def build(description: Any) -> spaces.Space[Any]:
    """A `Tuple` becomes a `Dict` with the keys that Minari stores its parts under."""
    stated = json.loads(description) if isinstance(description, str) else description
    dtype, start = stated.get("dtype", "int64"), stated.get("start")
    match stated:
        case {"type": "Box", "low": low, "high": high}:
            return spaces.Box(np.array(low, dtype), np.array(high, dtype), dtype=dtype)
        case {"type": "Discrete", "n": n}:
            return spaces.Discrete(n, start=start or 0, dtype=dtype)
        case {"type": "MultiDiscrete", "nvec": nvec}:
            return spaces.MultiDiscrete(nvec, dtype, start=start)
        case {"type": "MultiBinary", "n": n}:
            require_believable(int(np.prod(n, dtype=float)), 0)
            return spaces.MultiBinary(n)
        case {"type": "Dict", "subspaces": parts}:
            return spaces.Dict([(key, build(part)) for key, part in parts.items()])
        case {"type": "Tuple", "subspaces": parts}:
            return spaces.Dict([(f"_index_{i}", build(part)) for i, part in enumerate(parts)])
        case other:
            raise InputError(f"a memory cannot hold its space {other!s:.80}")

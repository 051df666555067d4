"""A space's values as vectors."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray


def flatten(space: spaces.Space[Any], batch: Any, dtype: Any = np.float32) -> ndarray:
    """A batch of a space's values as floats [N, D]. Discrete ones are one-hot, bytes in [0, 1]."""
    if isinstance(space, spaces.Dict):
        return np.concatenate(
            [flatten(part, batch[key], dtype) for key, part in space.items()], axis=1
        )
    rows = np.reshape(batch, (len(batch), math.prod(space.shape or ())))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        counts = counts.astype(np.int64)
        hot = rows - np.ravel(space.start).astype(np.int64) + (np.cumsum(counts) - counts)
        features = np.zeros((len(rows), counts.sum()), dtype)
        np.put_along_axis(features, hot, 1.0, axis=1)
        return features
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return rows / np.maximum(space.high.ravel(), 1).astype(dtype)
    return rows.astype(dtype)


def random_projection(inputs: int, outputs: int, rng: np.random.Generator) -> ndarray | None:
    """A Gaussian matrix that keeps distances in the mean, or None where none is needed."""
    if inputs <= outputs:
        return None
    return rng.standard_normal((inputs, outputs), np.float32) / np.float32(math.sqrt(outputs))


def project(features: ndarray, projection: ndarray | None) -> ndarray:
    return features if projection is None else features @ projection

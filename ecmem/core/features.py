"""A space's values as vectors."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import DTypeLike


def flatten(space: spaces.Space, batch: Any, dtype: DTypeLike = np.float32) -> ndarray:
    """A batch of a space's values as floats [N, D]. Discrete ones are one-hot, bytes in [0, 1]."""
    if isinstance(space, spaces.Dict):
        parts = [flatten(part, batch[key], dtype) for key, part in space.items()]
        return np.concatenate(parts, axis=1)
    rows = np.asarray(batch).reshape(len(batch), math.prod(space.shape or ()))
    if isinstance(space, spaces.Discrete):
        features = np.zeros((len(rows), space.n), dtype)
        features[np.arange(len(rows)), rows[:, 0] - np.int64(space.start)] = 1
        return features
    if isinstance(space, spaces.MultiDiscrete):
        counts = np.ravel(space.nvec).astype(np.int64)
        first_columns = np.cumsum(counts) - counts  # of each component's block
        hot = rows - np.ravel(space.start).astype(np.int64) + first_columns
        features = np.zeros((len(rows), counts.sum()), dtype)
        np.put_along_axis(features, hot, 1.0, axis=1)
        return features
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return rows / np.maximum(space.high.ravel(), 1).astype(dtype)
    return rows.astype(dtype)


def random_projection(inputs: int, outputs: int, rng: np.random.Generator) -> ndarray | None:
    """A Gaussian matrix [inputs, outputs], or None where the inputs are already that few.

    It keeps squared distances in expectation (Johnson and Lindenstrauss).
    """
    if inputs <= outputs:
        return None
    return rng.standard_normal((inputs, outputs), np.float32) / np.float32(math.sqrt(outputs))


def project(features: ndarray, projection: ndarray | None) -> ndarray:
    """Features [N, inputs] through a `random_projection`, as [N, outputs]."""
    return features if projection is None else features @ projection

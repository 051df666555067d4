"""Between an environment's values and a network's. NumPy only, so that acting stays cheap."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.errors import InputError


def flatten(space: spaces.Space[Any], batch: Any) -> ndarray:
    """A batch of a space's values as float32 [N, D]. Discrete ones are one-hot, bytes in [0, 1]."""
    if isinstance(space, spaces.Dict):
        return np.concatenate([flatten(part, batch[key]) for key, part in space.items()], axis=1)
    rows = np.reshape(batch, (len(batch), math.prod(space.shape or ())))
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        counts = counts.astype(np.int64)
        hot = rows - np.ravel(space.start).astype(np.int64) + (np.cumsum(counts) - counts)
        features = np.zeros((len(rows), counts.sum()), np.float32)
        np.put_along_axis(features, hot, 1.0, axis=1)
        return features
    if isinstance(space, spaces.Box) and space.dtype == np.uint8:
        return rows / np.maximum(space.high.ravel(), 1).astype(np.float32)
    return rows.astype(np.float32)


class ObservationEncoder:
    """Flat features, standardised by the mean and variance of those that it has been shown."""

    _LEAST_VARIANCE, _MOST_DEVIATIONS = 1e-4, 10.0

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._space = space
        self.size = spaces.flatdim(space)
        self.load_state_dict(
            {"count": 0, "mean": np.zeros(self.size), "squares": np.zeros(self.size)}
        )

    def __call__(self, batch: Any) -> ndarray:
        features = flatten(self._space, batch)
        if self._count:
            features -= self._shift
            features *= self._scale
            np.minimum(features, self._MOST_DEVIATIONS, out=features)
            np.maximum(features, -self._MOST_DEVIATIONS, out=features)
        return features

    def absorb(self, batch: Any) -> None:
        """Take a batch into the statistics (Chan et al.'s pairwise update)."""
        features = flatten(self._space, batch).astype(np.float64)
        count, gap = self._count + len(features), features.mean(axis=0) - self._mean
        squares = len(features) * (features.var(axis=0) + gap**2 * self._count / count)
        mean = self._mean + gap * len(features) / count
        self.load_state_dict({"count": count, "mean": mean, "squares": self._squares + squares})

    def state_dict(self) -> dict[str, Any]:
        return {"count": self._count, "mean": self._mean, "squares": self._squares}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count, self._mean, self._squares = state["count"], state["mean"], state["squares"]
        variance = self._squares / max(self._count, 1) + self._LEAST_VARIANCE
        self._shift, self._scale = (
            self._mean.astype(np.float32),
            (variance**-0.5).astype(np.float32),
        )


class ActionScale:
    """Maps each dimension of a bounded `Box` to and from [-1, 1]."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        if not isinstance(space, spaces.Box) or not np.issubdtype(space.dtype, np.floating):
            raise InputError(
                f"this agent needs continuous (Box) actions, not {space}; for Discrete ones use "
                "em-dqn or dqn, or else map a Box onto them with the wrapper TransformAction"
            )
        low, high = space.low.astype(np.float64).ravel(), space.high.astype(np.float64).ravel()
        if not np.all(np.maximum(abs(low), abs(high)) < 1e30):
            raise InputError(
                f"this agent needs finite action bounds, not {space}; give it some with the "
                "wrapper TransformAction, then RescaleAction if they should be [-1, 1]"
            )
        self._space, self._low, self._high = space, low, high
        self._middle, self._radius = (high + low) / 2, (high - low) / 2
        self.size = len(low)

    def to_unit(self, actions: ndarray) -> ndarray:
        """The environment's actions [N, ...] as float32 [N, A]."""
        offsets = actions.reshape(len(actions), self.size) - self._middle
        return (offsets / np.where(self._radius > 0, self._radius, 1.0)).astype(np.float32)

    def from_unit(self, action: ndarray) -> ndarray:
        """One action [A] as the environment takes it, within its bounds."""
        scaled = np.minimum(np.maximum(self._middle + self._radius * action, self._low), self._high)
        return scaled.astype(self._space.dtype).reshape(self._space.shape)

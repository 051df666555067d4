"""Between an environment's values and a network's. NumPy only, so that acting stays cheap."""

import math
from functools import reduce
from operator import getitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem import migrations
from ecmem.core.features import flatten
from ecmem.core.spaces import leaf_spaces

MAX_DEVIATIONS = 10.0  # a standardised feature is clipped to this

_MIN_SIDE = 5  # pixels
_MIN_VARIANCE = 1e-4
_MAX_DAMPING = 5.0


class Image(NamedTuple):
    frames: int
    height: int
    width: int
    channels: int


class Standardisation(NamedTuple):
    """x becomes (x - shift)·scale, for each feature that is no pixel."""

    shift: ndarray
    scale: ndarray


class ObservationEncoder:
    """An observation as one vector of `size`: the pixels of its `images`, then its other features.

    Those features are standardised by the running mean and variance of the batches that `include`
    has been given, with two exceptions:

    - A sparse feature, such as a rare category, has the variance of the rows where it is not 0.
    - Sparse readings that come in crowds, such as the forces of contacts, are scaled down up to
      fivefold. A critic would otherwise learn its steps by heart from them.

    An observation that is one image of bytes stays bytes, until `as_floats` or `xla.decoded`.

    Attributes:
        leaves: each part of the observation, with its path of keys, in the vector's order.
        learns: whether it has any feature that is no pixel, and so any use for statistics.
        standardisation: None until it has been given a batch.
    """

    def __init__(self, space: spaces.Space, convolutions: bool | str = True) -> None:
        self.images: list[Image] = []
        image_leaves = []
        other_leaves = []
        for path, leaf in leaf_spaces(space):
            image = image_of(leaf, convolutions == "channels-last") if convolutions else None
            if image:
                self.images.append(image)
                image_leaves.append((path, leaf))
            else:
                other_leaves.append((path, leaf))
        self.leaves = image_leaves + other_leaves
        self.size = spaces.flatdim(space)
        self._states = self.size if isinstance(space, spaces.Discrete) else 0
        self._pixels = sum(math.prod(image) for image in self.images)
        self.learns = self.size > self._pixels
        is_bytes = isinstance(space, spaces.Box) and (space.high == 255).all()
        self._keeps_bytes = bool(self.images and is_bytes)
        # Wide numbers, such as a clock's, are standardised before they are narrowed.
        dtypes = [leaf.dtype for _, leaf in self.leaves if isinstance(leaf, spaces.Box)]
        self._dtype = np.result_type(np.float32, *dtypes)
        self.standardisation: Standardisation | None = None
        zeros = np.zeros(self.size - self._pixels)
        self.load_state_dict({"count": 0, "mean": zeros, "squares": zeros})

    def __call__(self, batch: Any) -> ndarray:
        """A batch of N observations as [N, size]: float32, or bytes."""
        if self._keeps_bytes:
            return batch.reshape(len(batch), self.size)
        if self._states and len(batch) > self._states:  # then most rows repeat another
            states, of_row = np.unique(batch, return_inverse=True)
            return self(states)[of_row.ravel()]
        features = self._flatten(batch)
        standardisation = self.standardisation  # read once, since another thread may replace it
        if standardisation:
            others = features[:, self._pixels :]
            others -= standardisation.shift
            others *= standardisation.scale
            np.minimum(others, MAX_DEVIATIONS, out=others)
            np.maximum(others, -MAX_DEVIATIONS, out=others)
        return features.astype(np.float32, copy=False)

    def as_floats(self, batch: Any) -> ndarray:
        """A batch of N observations as float32 [N, size], with pixels from 0 to 1."""
        features = self(batch)
        return features / np.float32(255) if features.dtype == np.uint8 else features

    def include(self, batch: Any) -> None:
        """Take a batch of observations into the statistics, by Chan et al.'s pairwise update."""
        features = self._flatten(batch)[:, self._pixels :].astype(np.float64)
        count = self._count + len(features)
        gap = features.mean(axis=0) - self._mean
        squares = len(features) * (features.var(axis=0) + gap**2 * self._count / count)
        state = {
            "count": count,
            "mean": self._mean + gap * len(features) / count,
            "squares": self._squares + squares,
            "nonzero": self._nonzero + np.count_nonzero(features, axis=0),
        }
        self.load_state_dict(state)

    def state_dict(self) -> dict[str, Any]:
        return {
            "count": self._count,
            "mean": self._mean,
            "squares": self._squares,
            "nonzero": self._nonzero,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._count = state["count"]
        self._mean = state["mean"]
        self._squares = state["squares"]  # the sums of squared deviations from the mean
        self._nonzero = migrations.encoder(state)["nonzero"]
        if not self._count:
            self.standardisation = None
            return
        rows = np.clip(2 * self._nonzero, 1, self._count)
        variance = (self._squares / rows + _MIN_VARIANCE) * self._damping() ** 2
        scale = variance**-0.5
        self.standardisation = Standardisation(
            self._mean.astype(self._dtype), scale.astype(self._dtype)
        )

    def _damping(self) -> ndarray:
        """What each feature [D] is divided by: for a sparse reading, the size of their crowd.

        A reading is a feature that is no flag. With p the share of rows in which each is not 0,
        the crowd's size is Σ min(p, 1 - p), and the damping is size^min(2·(1 - p), 1).
        """
        present = np.maximum(self._nonzero, 1) / self._count
        squares_of_a_flag = self._count * self._mean**2 * (1 / present - 1)  # of 0 and one value
        is_reading = self._squares > 1.001 * squares_of_a_flag
        crowd = np.sum(np.where(is_reading, np.minimum(present, 1 - present), 0.0))
        sparseness = np.where(is_reading, np.minimum(2 * (1 - present), 1), 0.0)
        return np.clip(crowd, 1, _MAX_DAMPING) ** sparseness

    def _flatten(self, batch: Any) -> ndarray:
        parts = [
            flatten(leaf, reduce(getitem, path, batch), self._dtype) for path, leaf in self.leaves
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)


def image_of(space: spaces.Space, channels_last: bool = False) -> Image | None:
    """That space as an image, if it is one: a Box with a height and a width.

    Its values must be bytes or booleans, or floats from 0 to 1.
    """
    if not isinstance(space, spaces.Box):
        return None
    unit = len(space.shape) > 2 and np.all(space.low == 0) and np.all(space.high == 1)
    if space.dtype not in (np.uint8, np.bool_) and not unit:
        return None
    match space.shape:
        case (height, width):
            image = Image(1, height, width, 1)
        case (height, width, channels) if channels <= height:
            image = Image(1, height, width, channels)
        case (frames, height, width):
            image = Image(frames, height, width, 1)
        case (frames, channels, height, width) if not channels_last and _planar(*space.shape[1:]):
            image = Image(frames * channels, height, width, 1)
        case (frames, height, width, channels):
            image = Image(frames, height, width, channels)
        case _:
            return None
    return image if min(image.height, image.width) >= _MIN_SIDE else None


def _planar(channels: int, height: int, width: int) -> bool:
    """Whether the first of three axes can be the channels, and the last could hardly be."""
    return channels < min(height, width) and (channels < _MIN_SIDE or height == width)

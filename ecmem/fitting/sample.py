"""Rows to fit on, prepared once for all of the models that will read them."""

import copy

import numpy as np
from numpy import ndarray

from ecmem.fitting.folds import episode_folds, episode_sums, splits

_MAX_DEVIATIONS = 4  # beyond which a linear term is flat, so that no outlier decides a slope
_ROWS_IN_A_BIN = 8  # no tree can place a jump within a bin, which would leave confounding there
_MANY_ROWS = 20_000  # from here on, three folds serve as well as five


class Sample:
    """Inputs [N, D] with the id [N] of each row's episode, in folds of whole episodes.

    Attributes:
        columns: The inputs that models may read.
        splits: For each fold, the indices of the rows to fit on and of those held out.
        terms: A row of ones, and then the inputs [1 + D, N], clipped to `low` and `high`, less
            `centre`, over `scale`.
        correlations: The mean products [1 + D, 1 + D] of those terms.
        bins: The inputs [D, N] as bins. A value is in bin b if it is above b of its `edges`.
    """

    def __init__(self, inputs: ndarray, episodes: ndarray, rng: np.random.Generator) -> None:
        self.inputs = inputs.astype(np.float32)
        self.episodes = episodes
        self.rng = rng
        folds = episode_folds(episodes, 3 if len(inputs) >= _MANY_ROWS else 5, rng)
        self.splits = [tuple(map(np.flatnonzero, masks)) for masks in splits(folds)]

        by_column = np.ascontiguousarray(self.inputs.T)
        mean = by_column.mean(axis=1, dtype=float)
        reach = _MAX_DEVIATIONS * by_column.std(axis=1, dtype=float)
        self.low = np.maximum(by_column.min(axis=1), mean - reach)
        self.high = np.minimum(by_column.max(axis=1), mean + reach)
        self.columns = np.flatnonzero(self.low < self.high)
        clipped = np.clip(by_column, self.low[:, None], self.high[:, None])
        self.centre = clipped.mean(axis=1)
        self.scale = np.where(self.low < self.high, clipped.std(axis=1), 1.0)
        self.terms = np.ones((1 + len(clipped), len(inputs)), np.float32)
        self.terms[1:] = (clipped - self.centre[:, None]) / self.scale[:, None]
        self.correlations = (self.terms @ self.terms.T).astype(float) / len(inputs)

        bin_count = int(np.clip(len(inputs) // _ROWS_IN_A_BIN, 64, 255))
        self.edges = [_edges(values, bin_count) for values in by_column]
        self.bin_counts = np.array([len(edges) + 1 for edges in self.edges])
        self.bins = np.empty(by_column.shape, np.uint8)
        for column, edges in enumerate(self.edges):
            self.bins[column] = np.searchsorted(edges, by_column[column])

    def __len__(self) -> int:
        return len(self.inputs)

    def totals(self, values: ndarray) -> ndarray:
        """The sum [E] of `values` [N] over each episode."""
        return episode_sums(values, self.episodes)

    def correlated_with(self, targets: ndarray) -> ndarray:
        """The inputs that go with `targets` [N] more than the best of as many idle ones would."""
        centred = targets - targets.mean()
        scores = np.abs(self.terms[1:] @ centred)[self.columns]
        by_chance = np.sqrt(2 * np.log(max(len(self.columns), 1)) * (centred @ centred))
        return self.columns[scores > by_chance]

    def only(self, columns: ndarray) -> "Sample":
        """The same rows and folds, for models that read only those inputs."""
        narrower = copy.copy(self)
        narrower.columns = np.intersect1d(self.columns, columns)
        return narrower


def _edges(values: ndarray, count: int) -> ndarray:
    """Fewer than `count` thresholds, each midway between two neighbouring values."""
    distinct, repeats = np.unique(values, return_counts=True)
    below = np.arange(len(distinct) - 1)
    if len(distinct) > count:
        ranks = np.arange(1, count) * len(values) / count
        below = np.intersect1d(below, np.searchsorted(np.cumsum(repeats), ranks))
    middle = distinct[below] / 2 + distinct[below + 1] / 2
    return np.where(middle < distinct[below + 1], middle, distinct[below])

"""A fitted model as plain arrays: a constant, linear terms and a sum of small trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

DEPTH = 4
_BLOCK = 2**18  # leaf values that are gathered at a time


class Trees(NamedTuple):
    """T oblivious trees: each asks one question at each depth (Kohavi, 1994).

    A row's leaf has bit d set where its input `columns[t, d]` is above `thresholds[t, d]`. An
    infinite threshold is a question that is not asked. `leaves` is [T, 2**DEPTH, F].
    """

    columns: ndarray
    thresholds: ndarray
    leaves: ndarray

    @classmethod
    def none(cls, outputs: int) -> "Trees":
        columns = np.zeros((0, DEPTH), np.int64)
        return cls(columns, columns.astype(np.float32), np.zeros((0, 2**DEPTH, outputs)))

    def __call__(self, inputs: ndarray) -> ndarray:
        """The sum [N, F] of the trees at float32 `inputs` [N, D]."""
        count, leaves, outputs = self.leaves.shape
        values = self.leaves.reshape(-1, outputs)
        firsts = leaves * np.arange(count)[:, None]
        sums = np.zeros((len(inputs), outputs))
        if not count:
            return sums
        block = max(_BLOCK // (count * outputs), 1)
        for begin in range(0, len(inputs), block):
            by_column = np.ascontiguousarray(inputs[begin : begin + block].T)
            leaf = np.zeros((count, by_column.shape[1]), np.uint8)
            for depth in range(DEPTH):
                above = by_column[self.columns[:, depth]] > self.thresholds[:, depth, None]
                leaf += above.view(np.uint8) * np.uint8(2**depth)
            sums[begin : begin + block] = values.take(firsts + leaf, axis=0).sum(axis=0)
        return sums


class Additive(NamedTuple):
    """K outputs of D inputs, through F scores:

        scores = constant + clip(inputs, low, high) @ slopes + trees(inputs)
        outputs = offset + scores @ basis

    `constant` is [F], `low` and `high` [D], `slopes` [D, F], `basis` [F, K] and `offset` [K].
    """

    constant: ndarray
    low: ndarray
    high: ndarray
    slopes: ndarray
    trees: Trees
    basis: ndarray
    offset: ndarray

    @classmethod
    def fixed(cls, inputs: int, outputs: ndarray) -> "Additive":
        """The model that gives those `outputs` [K] everywhere."""
        return cls(
            constant=np.zeros(1),
            low=np.zeros(inputs),
            high=np.zeros(inputs),
            slopes=np.zeros((inputs, 1)),
            trees=Trees.none(1),
            basis=np.zeros((1, len(outputs))),
            offset=outputs,
        )

    def __call__(self, inputs: ndarray) -> ndarray:
        """The outputs [N, K] at `inputs` [N, D]."""
        inputs = np.asarray(inputs, np.float32)
        linear = np.clip(inputs, self.low, self.high) @ self.slopes
        return self.offset + (self.constant + linear + self.trees(inputs)) @ self.basis

    def used_columns(self) -> ndarray:
        """The indices of the inputs that it reads."""
        asked = self.trees.columns[np.isfinite(self.trees.thresholds)]
        return np.union1d(np.flatnonzero(self.slopes.any(axis=1)), asked)

    def narrowed(self, inputs: int) -> "Additive":
        """The same function of only the first so many inputs, which are all that it reads."""
        asked = np.isfinite(self.trees.thresholds)
        return self._replace(
            low=self.low[:inputs],
            high=self.high[:inputs],
            slopes=self.slopes[:inputs],
            trees=self.trees._replace(columns=np.where(asked, self.trees.columns, 0)),
        )

    def scaled(self, factor: float) -> "Additive":
        """That multiple of its outputs, as a model whose scores are the outputs themselves."""
        basis = factor * self.basis
        return self._replace(
            constant=factor * self.offset + self.constant @ basis,
            slopes=self.slopes @ basis,
            trees=self.trees._replace(leaves=self.trees.leaves @ basis),
            basis=np.eye(len(self.offset)),
            offset=np.zeros(len(self.offset)),
        )

    def state_dict(self) -> dict[str, ndarray]:
        """Its arrays by name."""
        arrays = self._asdict()
        trees = arrays.pop("trees")
        return arrays | trees._asdict()

    @classmethod
    def from_state(cls, state: dict[str, ndarray]) -> "Additive":
        """The model that `state_dict` gave."""
        trees = Trees(*(state[name] for name in Trees._fields))
        arrays = {name: state[name] for name in cls._fields if name != "trees"}
        return cls(trees=trees, **arrays)


def joined(parts: Sequence[Trees], scale: float = 1.0) -> Trees:
    """All of those trees, with their leaves multiplied by `scale`."""
    columns, thresholds, leaves = map(np.concatenate, zip(*parts, strict=True))
    return Trees(columns, thresholds, scale * leaves)


def average(models: Sequence[Additive]) -> Additive:
    """The mean of models that differ only in their constants, slopes and trees."""
    return models[0]._replace(
        constant=np.mean([model.constant for model in models], axis=0),
        slopes=np.mean([model.slopes for model in models], axis=0),
        trees=joined([model.trees for model in models], 1 / len(models)),
    )

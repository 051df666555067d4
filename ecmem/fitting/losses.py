"""What a boosted model minimises. Each loss is a function of the model's scores [N, F]."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel

_MIN_PRIOR = 0.25  # the smallest prior variance of a constant, in its own sampling variances


class Derivatives(NamedTuple):
    """Of a loss, by its scores: minus the gradient [N, F], and the Hessian's diagonal [N, F].

    `along(direction)` gives each row's second derivative [N] along a direction [N, F].
    """

    descent: ndarray
    curvature: ndarray
    along: Callable[[ndarray], ndarray]


class Loss(Protocol):
    """The model's outputs are `offset + scores @ basis`."""

    basis: ndarray
    offset: ndarray

    def __call__(self, scores: ndarray, rows: ndarray | slice) -> ndarray:
        """The loss of each of those rows, from their own scores."""

    def derivatives(self, scores: ndarray) -> Derivatives:
        """At the scores of all rows."""

    def best_constant(self, rows: ndarray) -> ndarray:
        """The scores [F] to start from, fitted on those rows."""


class SquaredError:
    """weight × (target - contrasts · outputs)², for `targets` [N] and `contrasts` [N, K].

    With one contrast of 1 it is plain regression. With each action's indicator less its
    probability, it is the loss of the R-learner (Nie and Wager, 2021).
    """

    def __init__(
        self, targets: ndarray, contrasts: ndarray, basis: ndarray, weights: ndarray
    ) -> None:
        self.basis = basis
        self.offset = np.zeros(basis.shape[1])
        root = np.sqrt(weights)
        self._targets = root * targets
        self._design = root[:, None] * (contrasts @ basis.T)
        self._curvature = self._design**2

    @classmethod
    def of_regression(cls, targets: ndarray, weights: ndarray) -> "SquaredError":
        """The loss of one output that predicts `targets` [N]."""
        mean = np.average(targets, weights=weights)
        loss = cls(targets - mean, np.ones((len(targets), 1)), np.ones((1, 1)), weights)
        loss.offset = np.array([mean])
        return loss

    def __call__(self, scores: ndarray, rows: ndarray | slice) -> ndarray:
        return (self._targets[rows] - row_products(_of_rows(self._design, rows), scores)) ** 2

    def derivatives(self, scores: ndarray) -> Derivatives:
        return Derivatives(
            descent=_descent_of_squares(self._targets, self._design, scores),
            curvature=self._curvature,
            along=lambda direction: row_products(self._design, direction) ** 2,
        )

    def best_constant(self, rows: ndarray) -> ndarray:
        """Ridge regression with an empirical Bayes prior, which shrinks rare actions most."""
        design = self._design[rows]
        targets = self._targets[rows]
        gram = design.T @ design
        moments = targets @ design
        information = gram.diagonal() + 1e-12
        noise = np.mean(targets**2) + 1e-300
        signal = max(np.mean(moments**2 / information) / noise - 1, _MIN_PRIOR)
        penalty = information.mean() / signal
        return np.linalg.solve(gram + penalty * np.eye(len(gram)), moments)


class Matching:
    """The squared distance of the scores from those that give the `outputs` [N, K]."""

    def __init__(self, outputs: ndarray, basis: ndarray) -> None:
        self.basis = basis
        self.offset = outputs.mean(axis=0)
        self._targets = (outputs - self.offset) @ np.linalg.pinv(basis)

    def __call__(self, scores: ndarray, rows: ndarray | slice) -> ndarray:
        return np.sum((self._targets[rows] - scores) ** 2, axis=1)

    def derivatives(self, scores: ndarray) -> Derivatives:
        return Derivatives(
            descent=self._targets - scores,
            curvature=np.ones_like(scores),
            along=lambda direction: row_products(direction, direction),
        )

    def best_constant(self, rows: ndarray) -> ndarray:
        return self._targets[rows].mean(axis=0)


class CrossEntropy:
    """Minus the log of the softmax of the outputs at `labels` [N], among those `allowed` [N, K]."""

    def __init__(self, labels: ndarray, allowed: ndarray, basis: ndarray) -> None:
        self.basis = basis
        self._labels = labels
        taken = np.bincount(labels, minlength=allowed.shape[1])
        self.offset = np.log((taken + 0.1) / (allowed.sum(axis=0) + 1))
        # Classes come first, since NumPy reduces a short last axis slowly.
        self._start = np.where(allowed, self.offset, -np.inf).T.astype(np.float32, order="C")
        self._basis = basis.astype(np.float32)
        self._taken = basis.T[labels]

    def __call__(self, scores: ndarray, rows: ndarray | slice) -> ndarray:
        chances = self._chances(scores, rows)
        return -np.log(chances[self._labels[rows], np.arange(len(scores))] + 1e-12, dtype=float)

    def derivatives(self, scores: ndarray) -> Derivatives:
        chances = self._chances(scores, slice(None))
        means = np.dot(chances.T, self._basis.T)
        squares = np.dot(chances.T, self._basis.T**2)

        def along(direction: ndarray) -> ndarray:
            change = self._logits(direction)
            weighted = chances * change
            return (weighted * change).sum(axis=0) - weighted.sum(axis=0) ** 2

        return Derivatives(self._taken - means, np.maximum(squares - means**2, 0), along)

    def best_constant(self, rows: ndarray) -> ndarray:
        return np.zeros(len(self.basis))

    def _logits(self, scores: ndarray) -> ndarray:
        return np.dot(self._basis.T, scores.T.astype(np.float32))

    def _chances(self, scores: ndarray, rows: ndarray | slice) -> ndarray:
        logits = self._start[:, rows] + self._logits(scores)
        odds = np.exp(logits - logits.max(axis=0))
        return odds / odds.sum(axis=0)


def _of_rows(values: ndarray, rows: ndarray | slice) -> ndarray:
    """values[rows], by the way that is quicker for short rows."""
    return values[rows] if isinstance(rows, slice) else values.take(rows, axis=0)


@kernel
def row_products(one: ndarray, other: ndarray) -> ndarray:
    """The dot product [N] of each row of `one` [N, F] with the same row of the `other`."""
    products = np.empty(len(one))
    for row in range(len(one)):
        total = 0.0
        for column in range(one.shape[1]):
            total += one[row, column] * other[row, column]
        products[row] = total
    return products


@kernel
def _descent_of_squares(targets: ndarray, design: ndarray, scores: ndarray) -> ndarray:
    """Each row's error, times its row of the `design` [N, F]."""
    descent = np.empty(design.shape)
    for row in range(len(design)):
        error = targets[row]
        for column in range(design.shape[1]):
            error -= design[row, column] * scores[row, column]
        for column in range(design.shape[1]):
            descent[row, column] = error * design[row, column]
    return descent

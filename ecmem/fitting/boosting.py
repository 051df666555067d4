"""Gradient boosting (Friedman, 2001) of linear terms or of trees, on all folds at once.

Each fold's model grows a step a round, and all stop where the held-out loss is lowest. So one pass
gives every row a prediction from a model that never saw its episode, and a final model: the mean
of the folds'. Boosted linear terms are sparse, much as the lasso's are (Bühlmann, 2006).
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy import ndarray

from ecmem.fitting.additive import DEPTH, Additive, Trees, average, joined
from ecmem.fitting.interactions import Pair
from ecmem.fitting.losses import Derivatives, Loss, row_products
from ecmem.fitting.sample import Sample
from ecmem.fitting.trees import best_questions, leaf_sums

_MAX_ROUNDS = 250
_MIN_GAIN = 0.25  # of one row's first loss; less is no gain
_MIN_SHARE = 0.003  # likewise, of both the loss that has gone and the loss that is left
_PENALTY_ROWS = 10  # a step is shrunk as if it rested on so many more rows that ask for none
_LINEAR_RATE = 0.3
_TREE_RATE = 0.25
_SEARCHED_ROWS = 2500
_MAX_PARTS = 3  # of the rows, that take turns to be searched
_NEW_CANDIDATES = 10  # inputs that a tree is offered, beside those that have served lately


class Fit(NamedTuple):
    """A `model`, and the scores [folds, N, F] that each fold's part of it gives every row."""

    model: Additive
    scores: ndarray

    def held_out_scores(self, sample: Sample) -> ndarray:
        """Each row's scores [N, F], from the fold that did not see it."""
        scores = np.empty(self.scores.shape[1:])
        for fold, (_, held_out) in enumerate(sample.splits):
            scores[held_out] = self.scores[fold].take(held_out, axis=0)
        return scores


class _Step(NamedTuple):
    """A `change` [N, F] in the scores, as slopes on the standard inputs or as a tree."""

    change: ndarray
    constant: ndarray | float = 0.0
    slopes: ndarray | float = 0.0
    tree: Trees | None = None


class _Stepper(Protocol):
    patience: int  # rounds without a gain, after which boosting stops

    def __call__(self, derivatives: Derivatives) -> _Step:
        """The next step of one fold's model."""


def constant(sample: Sample, loss: Loss) -> Fit:
    """The fit that reads no input."""
    constants = np.array([loss.best_constant(fitted) for fitted, _ in sample.splits])
    model = Additive(
        constant=constants.mean(axis=0),
        low=sample.low,
        high=sample.high,
        slopes=np.zeros((len(sample.low), len(loss.basis))),
        trees=Trees.none(len(loss.basis)),
        basis=loss.basis,
        offset=loss.offset,
    )
    return Fit(model, np.repeat(constants[:, None], len(sample), axis=1))


def with_linear_terms(start: Fit, sample: Sample, loss: Loss) -> Fit:
    """That fit, and as many linear terms as help on held-out episodes."""
    steppers = [_LinearStepper(sample, fitted, len(loss.basis)) for fitted, _ in sample.splits]
    return _boosted(start, sample, loss, steppers)


def with_trees(start: Fit, sample: Sample, loss: Loss, pairs: Sequence[Pair] = ()) -> Fit:
    """That fit, and as many trees as help on held-out episodes.

    Some trees begin with one of the `pairs` of inputs, which tell only together.
    """
    steppers = [_TreeStepper(sample, fitted, pairs) for fitted, _ in sample.splits]
    return _boosted(start, sample, loss, steppers)


def mean_of(fits: Sequence[Fit]) -> Fit:
    """The fit that predicts the mean of those."""
    return Fit(average([fit.model for fit in fits]), np.mean([fit.scores for fit in fits], axis=0))


def _boosted(start: Fit, sample: Sample, loss: Loss, steppers: Sequence[_Stepper]) -> Fit:
    if not len(sample.columns):
        return start
    scores = start.scores.copy()
    first = loss(start.held_out_scores(sample), slice(None)).sum()
    lowest = first
    min_gain = _MIN_GAIN * first / len(sample)
    best_scores = start.scores
    best_rounds = 0
    steps = []
    for rounds in range(1, _MAX_ROUNDS + 1):
        total = 0.0
        for fold, (_, held_out) in enumerate(sample.splits):
            step = steppers[fold](loss.derivatives(scores[fold]))
            scores[fold] += step.change
            steps.append(step._replace(change=np.empty(0)))
            total += loss(scores[fold].take(held_out, axis=0), held_out).sum()
        if total < lowest - min_gain:
            lowest = total
            best_scores = scores.copy()
            best_rounds = rounds
            min_gain = max(min_gain, _MIN_SHARE * min(first - lowest, lowest))
        elif rounds - best_rounds >= steppers[0].patience:
            break
    return Fit(_extended(start.model, steps[: best_rounds * len(steppers)], sample), best_scores)


def _extended(model: Additive, steps: Sequence[_Step], sample: Sample) -> Additive:
    """The model, plus the mean over the folds of their steps."""
    share = 1 / len(sample.splits)
    standard_slopes = sum((step.slopes for step in steps), np.zeros_like(model.slopes))
    slopes = share * standard_slopes / sample.scale[:, None]
    shift = share * sum(step.constant for step in steps) - sample.centre @ slopes
    trees = [Trees.none(len(shift)), *(step.tree for step in steps if step.tree)]
    return model._replace(
        constant=model.constant + shift,
        slopes=model.slopes + slopes,
        trees=joined([model.trees, joined(trees, share)]),
    )


def _newton_length(derivatives: Derivatives, change: ndarray, rows: ndarray) -> float:
    """The multiple of a `change` [N, F] in the scores that lowers the loss of those rows most."""
    slope = row_products(derivatives.descent, change)[rows].sum()
    curvature = derivatives.along(change)[rows].sum()
    return max(float(slope / (curvature + 1e-300)), 0.0)


class _LinearStepper:
    """Grows one fold's linear terms, as least angle regression does (Efron et al., 2004).

    A term joins once it would gain half as much as the best. All that have joined move together, a
    part of the way to their optimum.
    """

    patience = 4

    def __init__(self, sample: Sample, rows: ndarray, outputs: int) -> None:
        self._sample = sample
        self._rows = rows
        self._is_fitted = np.zeros(len(sample), np.float32)
        self._is_fitted[rows] = 1
        self._joined = np.zeros((len(sample.terms), outputs), bool)
        self._offered = np.zeros(len(sample.terms), bool)
        self._offered[0] = True
        self._offered[1 + sample.columns] = True

    def __call__(self, derivatives: Derivatives) -> _Step:
        terms = self._sample.terms
        descent = derivatives.descent.T.astype(np.float32, order="C") * self._is_fitted
        moments = np.column_stack([terms @ own for own in descent]).astype(float)
        curvature = (
            np.einsum("nf->f", derivatives.curvature, dtype=float) / descent.shape[1] + 1e-12
        )
        gains = np.where(self._offered[:, None], moments**2 / curvature, 0)
        self._joined |= gains > gains.max() / 2

        weights = np.zeros(moments.shape)
        for output in np.flatnonzero(self._joined.any(axis=0)):
            own = np.flatnonzero(self._joined[:, output])
            gram = len(self._rows) * self._sample.correlations[own][:, own]
            gram += _PENALTY_ROWS * np.eye(len(own))
            weights[own, output] = np.linalg.solve(gram, moments[own, output]) / curvature[output]
        moved = np.flatnonzero(self._joined.any(axis=1))
        change = np.dot(terms[moved].T, weights[moved].astype(np.float32)).astype(float)
        length = _LINEAR_RATE * min(_newton_length(derivatives, change, self._rows), 2)
        return _Step(length * change, constant=length * weights[0], slopes=length * weights[1:])


class _TreeStepper:
    """Grows one fold's trees.

    Each is offered the inputs that served lately, and some others in turn. Of many rows, a random
    part chooses its questions (Friedman, 2002), and all of them set its leaves.
    """

    patience = 6

    def __init__(self, sample: Sample, rows: ndarray, pairs: Sequence[Pair]) -> None:
        self._sample = sample
        self._rows = rows
        self._order = sample.rng.permutation(sample.columns)
        self._offered = 0
        self._served: list[int] = []
        count = int(np.clip(round(len(rows) / _SEARCHED_ROWS), 1, _MAX_PARTS))
        part_of_row = sample.rng.integers(count, size=len(rows))
        parts = [rows[part_of_row == part] for part in range(count)]
        self._parts = itertools.cycle([(part, sample.bins.take(part, axis=1)) for part in parts])
        turns = [turn for pair in pairs for turn in (None, pair, pair[::-1])]
        self._pairs = itertools.cycle(turns or [None])

    def __call__(self, derivatives: Derivatives) -> _Step:
        sample = self._sample
        searched, bins = next(self._parts)
        descent = derivatives.descent.take(searched, axis=0)
        curvature = derivatives.curvature.take(searched, axis=0)
        mean_curvature = curvature.sum(dtype=float) / curvature.size + 1e-300
        penalty = _PENALTY_ROWS * mean_curvature + 1e-12
        candidates, first_cut = self._candidates()
        places, cuts = best_questions(
            bins=bins[candidates],
            bin_counts=sample.bin_counts[candidates],
            derivatives=np.concatenate([descent, curvature], axis=1, dtype=float),
            first_cut=first_cut,
            noise=float(np.vdot(descent, descent)) / descent.size / mean_curvature,
            penalty=penalty,
        )
        columns = candidates[places]
        thresholds = np.full(DEPTH, np.inf, np.float32)
        leaf = np.zeros(len(sample), np.uint8)
        for depth, (column, cut) in enumerate(zip(columns.tolist(), cuts.tolist(), strict=True)):
            if cut >= 0:
                thresholds[depth] = sample.edges[column][cut]
                leaf += (sample.bins[column] > cut).view(np.uint8) * np.uint8(2**depth)
                self._served.append(column)

        curvatures = leaf_sums(leaf, self._rows, derivatives.curvature)
        values = (
            _TREE_RATE * leaf_sums(leaf, self._rows, derivatives.descent) / (curvatures + penalty)
        )
        change = values.take(leaf, axis=0)
        if values.shape[1] > 1:  # each was solved for alone, so together they may overshoot
            length = min(_TREE_RATE * _newton_length(derivatives, change, self._rows), 1)
            values *= length
            change *= length
        return _Step(change, tree=Trees(columns[None], thresholds[None], values[None]))

    def _candidates(self) -> tuple[ndarray, int]:
        """The next tree's inputs, and the cut of its first question or -1.

        The first tree is offered every input. A pair's tree cuts one of the two at its mean.
        """
        pair = next(self._pairs)
        if pair:
            edges = self._sample.edges[pair[0]]
            return np.array(pair), int(np.abs(edges - self._sample.centre[pair[0]]).argmin())
        if not self._served:
            return self._order, -1
        count = max(_NEW_CANDIDATES, len(self._order) // self.patience)
        new = self._order.take(range(self._offered, self._offered + count), mode="wrap")
        self._offered += count
        return np.array(sorted({*new.tolist(), *self._served[-_NEW_CANDIDATES:]})), -1

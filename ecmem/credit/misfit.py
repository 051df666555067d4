"""What a model misses of the payments, and which kinds of step that goes with.

The model that is best for credit is a simple one, which may draw a line through a peak. Its effect
plus the regression of its residuals is free of that bias, and has a standard error.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.credit.features import OF_ALL_INPUTS, OF_THE_ACTION
from ecmem.credit.model import CreditModel
from ecmem.credit.rivals import predictors
from ecmem.credit.segments import Segments


class Correction(NamedTuple):
    """For A actions at L levels: how much more one step earns than the model says.

    Only differences between actions at one level have a meaning.
    """

    amounts: ndarray  # [A, L], with the mean 0 over the steps of a level
    errors: ndarray  # [A, L]: the standard error of the action's lead over a typical other one
    shrunk: ndarray  # [A, L]: the amounts, less the share of them that is chance


class Misfit:
    """The residuals of a `model` on whole `segments`, beside all that their states predict."""

    def __init__(self, model: CreditModel, segments: Segments) -> None:
        self.inputs = segments.inputs
        self._segments = segments
        self._scale = np.sqrt(segments.sizes.mean() / segments.sizes)  # errors add up over steps
        self._controls = self._scale[:, None] * _of_the_states(segments)
        gram = self._controls.T @ self._controls
        self._ridge = np.linalg.solve(gram + np.eye(len(gram)), self._controls.T)
        self._free_rows = len(self._scale) - np.sum(self._ridge * self._controls.T)
        residuals = segments.payments - _predictions(model, segments)
        self._residuals = self._beyond_the_states(self._scale * (residuals - residuals.mean()))

    def correction(self, taken: ndarray, levels: ndarray) -> Correction:
        """By masks of the steps in `inputs`: of each action [A, N], and of each level [L, N]."""
        shape = len(taken), len(levels)
        counts = self._counts(taken, levels)
        design = self._scale[:, None] * counts
        apart = self._beyond_the_states(design)
        # The ridge gives a wide error to what the segments cannot tell.
        covariance = np.linalg.inv(design.T @ apart + np.eye(counts.shape[1]))
        amounts = covariance @ (design.T @ self._residuals)
        left = self._residuals - apart @ amounts
        used = len(amounts) - np.trace(covariance)
        covariance *= left @ left / max(self._free_rows - used, 1)

        amounts = amounts.reshape(shape)
        steps = counts.sum(axis=0).reshape(shape)
        usual = np.sum(steps * amounts, axis=0) / np.maximum(steps.sum(axis=0), 1)
        amounts -= usual
        errors = _errors_of_leads(covariance.reshape(*shape, *shape))
        return Correction(amounts, errors, amounts * _real_share(amounts, errors, steps > 0))

    def _counts(self, taken: ndarray, levels: ndarray) -> ndarray:
        """The steps [B, A × L] of each segment that took each action at each level."""
        segments = self._segments
        width = len(taken) * len(levels)
        cells = taken.argmax(axis=0) * len(levels) + levels.argmax(axis=0)
        weights = segments.weights * taken.any(axis=0)
        counts = np.bincount(segments.owners * width + cells, weights, len(self._scale) * width)
        return counts.reshape(-1, width)

    def _beyond_the_states(self, columns: ndarray) -> ndarray:
        return columns - self._controls @ (self._ridge @ columns)


def _of_the_states(segments: Segments) -> ndarray:
    """The `predictors` [B, K] that hold no action, each scaled by its prior deviation."""
    design = predictors(segments)
    with_an_action = np.isin(segments.features.kinds, (*OF_THE_ACTION, *OF_ALL_INPUTS))
    return np.delete(design.rows * np.sqrt(design.priors), np.flatnonzero(with_an_action), axis=1)


def _predictions(model: CreditModel, segments: Segments) -> ndarray:
    """Of each segment's payment [B]."""
    owners = segments.owners
    parts = model.parts_at(np.arange(len(owners)), segments.terminations, segments.inputs.only)
    of_each_step = parts.summed + parts.averaged / segments.sizes[owners]
    of_the_paying_step = parts.paying[np.cumsum(segments.counts) - 1]
    return np.bincount(owners, segments.weights * of_each_step) + of_the_paying_step


def _real_share(amounts: ndarray, errors: ndarray, is_seen: ndarray) -> float:
    """The share of the `amounts` [A, L] that is not chance (James and Stein, 1961)."""
    actions = len(amounts)
    # An amount is from the mean of all actions, and so varies less than a lead over one.
    variances = errors**2 * (actions - 1) / (2 * actions)
    counted = is_seen & (variances > 0)
    chi_squared = np.sum(amounts[counted] ** 2 / variances[counted])
    return float(1 - counted.sum() / max(chi_squared, counted.sum(), 1))


def _errors_of_leads(covariance: ndarray) -> ndarray:
    """From a covariance [A, L, A, L], each action's median error [A, L] against the others."""
    within_levels = np.einsum("albl->abl", covariance)
    own = np.einsum("aal->al", within_levels)
    variances = own[:, None] + own[None] - 2 * within_levels
    actions = len(own)
    others = variances[~np.eye(actions, dtype=bool)].reshape(actions, actions - 1, -1)
    return np.sqrt(np.maximum(np.median(others, axis=1), 0))

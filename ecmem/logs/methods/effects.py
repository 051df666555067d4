"""What each action adds to the return, fitted over the horizon that predicts real returns best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.fitting.choice import Choice, choose
from ecmem.fitting.losses import SquaredError
from ecmem.fitting.rivals import Rival, best_of, fit_rivals
from ecmem.fitting.sample import Sample
from ecmem.logs.methods.baseline import Baseline
from ecmem.logs.methods.episodes import Episodes

STANDARD_ERRORS = 1.0  # by which a simpler model of the effects may trail, and still be chosen
_SEARCH_ROWS = 2.0  # likewise, in rows' losses: about what choosing the best round gains by luck


class Effects(NamedTuple):
    """The `best` rival model of the effects, by `choice`, of the λ-`residuals` [N] at `decay`."""

    best: Rival
    choice: Choice
    residuals: ndarray
    decay: float


def fit_effects(
    baseline: Baseline, sample: Sample, errors: ndarray, gamma: float, decays: Sequence[float]
) -> Effects:
    """The effects on the λ-return, for the lowest λ that predicts the real returns no worse.

    A low λ has less noise, and is biased if the values miss some of what an action does.

    Args:
        baseline: Of the log.
        sample: The inputs that the effects may depend on.
        errors: Each step's temporal-difference error, [N].
        gamma: The discount.
        decays: The values of λ to try, lowest first.
    """
    real = baseline.log.sums_to_go(errors, gamma)
    fits = {}
    losses = {}
    for decay in decays:
        residuals = baseline.log.sums_to_go(errors, gamma * decay)
        rivals = effect_rivals(baseline, sample, residuals)
        best, choice = best_of(rivals, sample, STANDARD_ERRORS, _SEARCH_ROWS)
        fits[str(decay)] = Effects(best, choice, residuals, decay)
        predicted = np.sum(baseline.contrasts * best.outputs, axis=1)
        losses[str(decay)] = sample.totals(baseline.weights * (real - predicted) ** 2)
    return fits[choose(losses, STANDARD_ERRORS).winner]


def effect_rivals(baseline: Baseline, sample: Sample, residuals: ndarray) -> dict[str, Rival]:
    """The rival models of what each level adds to `residuals` [N], by the R-learner.

    Only what a level does beside its known cost is fitted. So where nothing is seen, the models
    shrink toward the cheapest level, and not toward a tie.
    """
    weights = baseline.weights * _precisions(residuals, baseline.log)
    taken = baseline.log.actions
    count = len(baseline.levels)
    # Each level's total over its standard error, but for a factor that they share.
    merits = np.bincount(taken, residuals, count) / np.sqrt(np.bincount(taken, minlength=count) + 1)
    bases = baseline.levels.bases(taken, merits)
    before_costs = residuals + baseline.contrasts @ baseline.costs
    losses = [SquaredError(before_costs, baseline.contrasts, basis, weights) for basis in bases]
    for loss in losses:
        loss.offset = -baseline.costs
    return fit_rivals(sample, losses, products=True, screened=baseline.prognostic)


def beat_none(baseline: Baseline, effects: Effects, standard_errors: float) -> bool:
    """Whether those effects predict held-out episodes better than none do, by so many errors."""
    sample = baseline.sample
    predicted = np.sum(baseline.contrasts * effects.best.outputs, axis=1)
    losses = {
        "none": sample.totals(baseline.weights * effects.residuals**2),
        "fitted": sample.totals(baseline.weights * (effects.residuals - predicted) ** 2),
    }
    return choose(losses, standard_errors).winner == "fitted"


def _precisions(residuals: ndarray, log: Episodes) -> ndarray:
    """Weights [N] that are lower at the times when the residuals vary more, and 4 at most."""
    squares = residuals**2
    usual = squares.mean() + 1e-300
    return usual / (0.75 * log.means_by_time(squares) + 0.25 * usual)

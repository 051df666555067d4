"""The rival models of a table, and the choice among them on held-out episodes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numpy import ndarray

from ecmem.fitting import boosting
from ecmem.fitting.additive import Additive
from ecmem.fitting.choice import Choice, choose
from ecmem.fitting.interactions import Pair, telling_pairs
from ecmem.fitting.losses import Loss
from ecmem.fitting.sample import Sample

CONSTANT = "constant"
LINEAR = "linear"

_MAX_OUTPUTS = 4  # that pairs are sought for


class Rival(NamedTuple):
    """A `model`, and for each row the `outputs` [N, K] and `losses` [N] that it had held out."""

    model: Additive
    outputs: ndarray
    losses: ndarray


def fit_rivals(
    sample: Sample,
    losses: Sequence[Loss],
    trees: bool = True,
    products: bool = False,
    screened: ndarray | None = None,
) -> dict[str, Rival]:
    """A constant, a sparse linear model, boosted trees, and both; simplest first.

    Args:
        sample: The inputs and their folds.
        losses: One loss in each of some bases. The basis with the best linear model is used.
        trees: Whether to try the rivals that have trees.
        products: Whether to seek pairs of inputs that tell only together, for the trees to ask.
        screened: The inputs that are likeliest to tell. A linear model of those is tried too.
    """
    tried = []
    for each in losses:
        flat = boosting.constant(sample, each)
        tried.append((each, flat, boosting.with_linear_terms(flat, sample, each)))
    loss, flat, linear = min(tried, key=lambda x: _rival(x[2], sample, x[0]).losses.sum())
    fits = {CONSTANT: flat}
    few = sample if screened is None else sample.only(screened)
    if 0 < len(few.columns) <= len(sample.columns) / 2:
        fits["linear in a few inputs"] = boosting.with_linear_terms(flat, few, loss)
    fits[LINEAR] = linear
    if trees:
        pairs = _pairs_beyond(linear, sample, loss) if products else []
        fits["trees"] = boosting.with_trees(flat, sample, loss, pairs)
        fits["mean of linear and trees"] = boosting.mean_of([linear, fits["trees"]])
        fits["linear, then trees"] = boosting.with_trees(linear, sample, loss, pairs)
    return {name: _rival(fit, sample, loss) for name, fit in fits.items()}


def best_of(
    rivals: Mapping[str, Rival], sample: Sample, standard_errors: float, rows: float = 0.0
) -> tuple[Rival, Choice]:
    """The simplest rival that is not clearly worse than the best, and all of their scores.

    It may trail by so many `standard_errors`, or in all by the mean loss of so many `rows`.
    """
    losses = {name: sample.totals(rival.losses) for name, rival in rivals.items()}
    tolerance = rows * min(loss.mean() for loss in losses.values()) / len(sample)
    choice = choose(losses, standard_errors, tolerance)
    return rivals[choice.winner], choice


def best_predictor(sample: Sample, losses: Sequence[Loss], trees: bool = True) -> Rival:
    """The rival with the lowest held-out loss, however slight its lead."""
    return best_of(fit_rivals(sample, losses, trees), sample, standard_errors=0)[0]


def _pairs_beyond(fit: boosting.Fit, sample: Sample, loss: Loss) -> list[Pair]:
    """The pairs of two different inputs whose products go with what that fit leaves."""
    descent = loss.derivatives(fit.held_out_scores(sample)).descent
    found = telling_pairs(sample.inputs[:, sample.columns], descent[:, :_MAX_OUTPUTS])
    columns = sample.columns.tolist()
    return [(columns[first], columns[second]) for first, second in found if first != second]


def _rival(fit: boosting.Fit, sample: Sample, loss: Loss) -> Rival:
    scores = fit.held_out_scores(sample)
    return Rival(fit.model, loss.offset + scores @ loss.basis, loss(scores, slice(None)))

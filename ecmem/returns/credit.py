"""Which steps earned a reward that was paid late.

A payment closes a bag: the steps since the payment before. With a step's features φ, the model is

    payment ≈ Σ over the bag of w·φ(step)

and a step's credit is w·φ(step), plus its share of what the model leaves of the payment. So a
bag's credit sums to its payment, and a bag of one step keeps its reward.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

LEAST_BAGS = 5  # of more than one step, and with a payment

_FOLDS, _ENOUGH_HELD_OUT = 5, 100
_EXPLAINED_TO_START, _EXPLAINED_TO_GO_ON = 0.85, 0.6
_LEAST_GAIN = 0.2  # the share of the paying step's error that the whole bag must remove
_LEAST_MOVED = 0.1  # the share of the payments that must go to earlier steps
_ITERATIONS = 10


class Bags(NamedTuple):
    sums: ndarray  # [B, F]: the features, summed over each bag
    lasts: ndarray  # [B, F]: those of its paying step
    sizes: ndarray  # [B]
    payments: ndarray  # [B]
    terminated: ndarray  # [B]


class RewardModel(NamedTuple):
    weights: ndarray  # [F]
    ending: float  # a terminated step takes as much of a bag's remainder as this many other steps


class Assessment(NamedTuple):
    explained: float  # the share of the variance of held-out payments; 0 where none was predicted
    model: RewardModel | None  # None: the rewards are best left where they were paid


def assess(bags: Bags, groups: ndarray, priors: ndarray, in_use: bool = False) -> Assessment:
    """Fit the model, if held-out bags bear out that earlier steps earned the payments.

    `groups` [F] number the kinds of feature, and `priors` [F] are the weights' relative variances.
    A model that is `in_use` needs less evidence, so that the rewards do not switch back and forth.
    """
    late = np.flatnonzero((bags.sizes > 1) & (bags.payments != 0))
    if len(late) < LEAST_BAGS:
        return Assessment(0.0, None)
    unit = np.abs(bags.payments).max()
    payments, scale = bags.payments / unit, bags.sizes**-0.5  # errors add up over a bag's steps

    def fit_bags(rows: ndarray) -> ndarray:
        features = bags.sums[rows] * scale[rows, None]
        return sparse_regression(features, (payments * scale)[rows], groups, priors)

    held, by_bag, by_last = [], [], []
    for fold in range(_FOLDS):
        test = late[fold::_FOLDS]
        train = np.setdiff1d(np.arange(len(payments)), test)
        paid = train[payments[train] != 0]
        rival = sparse_regression(bags.lasts[paid], payments[paid], groups, priors)
        held += list(test)
        by_bag += list(bags.sums[test] @ fit_bags(train))
        by_last += list(bags.lasts[test] @ rival)
        if len(held) >= _ENOUGH_HELD_OUT:
            break

    errors, rival_errors = (np.abs(payments[held] - guess) for guess in (by_bag, by_last))
    variance = payments[late].var()
    explained = max(1 - float(np.mean(errors**2) / variance), 0.0) if variance else 0.0
    if explained < (_EXPLAINED_TO_GO_ON if in_use else _EXPLAINED_TO_START):
        return Assessment(explained, None)
    if not in_use and not _clearly_less(errors, rival_errors):
        return Assessment(explained, None)

    weights = fit_bags(np.arange(len(payments)))
    moved = (bags.sums[late] - bags.lasts[late]) @ weights
    if _is_little(moved, payments[late]) or _is_timed_prize(bags.sizes[late], payments[late]):
        return Assessment(explained, None)
    ending = _ending(payments - bags.sums @ weights, bags.sizes, bags.terminated)
    return Assessment(explained, RewardModel(unit * weights, ending))


def share_out(guesses: ndarray, sizes: ndarray, payments: ndarray, last_shares: ndarray) -> ndarray:
    """Credit [T] for bags laid end to end, from the model's `guesses` [T].

    Each step takes one share of its bag's remainder, and the last takes `last_shares` [B]. A bag
    whose payment is NaN, for not known, keeps its guesses.
    """
    lasts = np.cumsum(sizes) - 1
    remainders = np.nan_to_num(payments - np.add.reduceat(guesses, lasts - sizes + 1))
    shares = np.ones(len(guesses))
    shares[lasts] = last_shares
    credit = guesses + shares * np.repeat(remainders / (sizes - 1 + last_shares), sizes)
    alone = (sizes == 1) & ~np.isnan(payments)
    credit[lasts[alone]] = payments[alone]  # to the last bit
    return credit


def sparse_regression(
    features: ndarray, targets: ndarray, groups: ndarray, priors: ndarray
) -> ndarray:
    """The weights [F] of Bayesian linear regression, with a prior variance for each weight.

    The evidence sets those variances (MacKay, 1992), each drawn toward its group's. Features that
    explain nothing drop out, so a dozen rows can find one feature among hundreds.
    """
    count, level = len(targets), np.mean(targets**2)
    if not level:
        return np.zeros(features.shape[1])
    if count > features.shape[1]:  # fewer rows, with the same least squares
        triangle = np.asarray(np.linalg.qr(np.c_[features, targets], mode="r"))
        features, targets = triangle[:, :-1], triangle[:, -1]
    power = np.sum(features**2, axis=0) / count
    usual = level / max(power @ priors, 1e-12)
    variances, noise = usual * priors, 0.1 * level
    for _ in range(_ITERATIONS):
        covariance = (features * variances) @ features.T + noise * np.eye(len(features))
        gains = np.linalg.inv(covariance) @ features * variances
        weights = targets @ gains
        determined = np.clip(np.sum(gains * features, axis=0), 1e-9, 1)  # by the data, of 1
        pooled = (np.bincount(groups, weights**2) / np.bincount(groups, determined))[groups]
        pull = 0.3 * determined.mean()
        variances = np.minimum((weights**2 + pull * pooled) / (determined + pull), 1e4 * usual)
        misfit = np.sum((targets - features @ weights) ** 2) + 1e-3 * level
        noise = max(misfit / (max(count - determined.sum(), 0) + 1), 1e-6 * level)
    return weights


def _clearly_less(errors: ndarray, others: ndarray) -> bool:
    gains = others - errors
    margin = max(_LEAST_GAIN * others.mean(), 1.5 * gains.std() / np.sqrt(len(gains)))
    return bool(gains.mean() > margin)


def _is_little(moved: ndarray, payments: ndarray) -> bool:
    return bool(moved @ payments < _LEAST_MOVED * payments @ payments)


def _is_timed_prize(sizes: ndarray, payments: ndarray) -> bool:
    """Whether the payments are a goal's prize, less a cost for each step of the way.

    Where every way to a goal passes the same places, the model can as well put the prize on those,
    and would then pay an agent for loitering there.
    """
    if not np.ptp(sizes) or np.corrcoef(sizes, payments)[0, 1] ** 2 < _EXPLAINED_TO_START:
        return False
    per_step = np.polyfit(sizes, payments, 1)[0]
    return _is_little(per_step * (sizes - 1), payments)


def _ending(remainders: ndarray, sizes: ndarray, terminated: ndarray) -> float:
    """A crash or a landing can be worth far more than a step, and be harder to predict."""
    if terminated.all() or not terminated.any():
        return 1.0
    step = np.sum(remainders[~terminated] ** 2) / np.sum(sizes[~terminated])
    beyond = np.mean(remainders[terminated] ** 2 - step * (sizes[terminated] - 1))
    return max(float(beyond / max(step, 1e-12)), 1.0)

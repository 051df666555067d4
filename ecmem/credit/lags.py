"""Rewards that each come some steps after the step that earned them: a distributed-lag model.

    reward[t] ≈ u·φ[t] + Σ over k ≥ 1 of share[k]·w·φ[t - k]

Arrays are of slices of trajectories, laid end to end. `times` count from 0 within each.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.credit.steps import TERMINATED, TRUNCATED, Slices
from ecmem.fitting.regression import Design, ridge

LONGEST_LAG = 40  # steps

# Of all that is earned. What a time limit leaves unpaid is a guess that no reward ever corrects.
_MAX_UNPAID = 0.2


class Lag(NamedTuple):
    prompt: ndarray  # u [F]
    weights: ndarray  # w [F]
    shares: ndarray  # by lag, from 0; they sum to 1
    kept: float  # the share that is kept of what the model leaves of a reward
    settles: ndarray  # whether a truncated step, and a terminated one, is paid all that is owed
    explained: float
    traced: bool = False  # whether a remainder goes back by the shares even where the lag varies
    lapses: bool = False  # whether what is still owed at a time limit is forfeited

    def arriving(self, earned: ndarray, times: ndarray, ends: ndarray) -> ndarray:
        """What each step [T] is paid of what was `earned` [T]."""
        settles = np.r_[False, self.settles][ends]
        owed = np.where(settles, _owed(earned, times, self.shares), 0.0)
        return _lagged(earned, times, self.shares) + owed

    def credit(
        self, earned: ndarray, remainders: ndarray, times: ndarray, ends: ndarray
    ) -> ndarray:
        """What was earned [T], unless an ending forfeits it, and what is kept of the remainders."""
        lasts = np.flatnonzero(np.r_[times[1:] == 0, True])
        last = np.repeat(lasts, times[lasts] + 1)
        to_go = last - np.arange(len(times))
        forfeits = np.r_[False, self.lapses, not self.settles[1]][ends[last]]
        paid = np.cumsum(self.shares)[np.minimum(to_go, len(self.shares) - 1)]
        earned = earned * np.where(forfeits, paid, 1.0)
        if self.traced or self.shares.max() > 0.9:
            remainders = _traced_back(remainders, times, self.shares)
        return earned + self.kept * remainders

    @property
    def in_words(self) -> str:
        first, last = np.searchsorted(np.cumsum(self.shares), [0.05, 0.95]).tolist()
        if first == last:
            return f"{first} steps"
        return f"{first} to {last} steps"


def fit_lag(
    features: Design, steps: Slices, train: ndarray, test: ndarray
) -> tuple[Lag, ndarray] | None:
    """The model of the `train` [T] steps' rewards, and its predictions [T].

    It is None if no lag that the search starts from shows in the `test` [T] steps.
    """
    rows = features.rows
    rewards = steps.paid_at_once
    times = steps.times
    at_once = rows @ ridge(rows[train], rewards[train], 1e-3)
    earned = _first_guess(rows, np.c_[rewards, rewards - at_once], times, train, test)
    if earned is None:
        return None

    for _ in range(2):  # the shares and the weights, in turn
        shares = _shares(earned, at_once, rewards, times, train)
        if not shares.any():
            return None
        both = features.beside(features._replace(rows=_lagged(rows, times, shares)))
        prompt, weights = np.split(both.fit(rewards, train), 2)
        at_once = rows @ prompt
        earned = rows @ weights

    predictions = at_once + _lagged(earned, times, shares)
    remainders = rewards - predictions
    owed = _owed(earned, times, shares)
    endings = [steps.ends == TRUNCATED, steps.ends == TERMINATED]
    settles = np.array([owed[x] @ remainders[x] > 0.5 * owed[x] @ owed[x] for x in endings])
    explained = float(1 - np.mean(remainders[test] ** 2) / rewards[test].var())
    unpaid = _owed(np.ones(len(times)), times, shares)[endings[0]].sum() / len(times)
    lapses = bool(unpaid > _MAX_UNPAID and not settles[0])
    lag = Lag(prompt, weights, shares, 1.0, settles, explained, traced=True, lapses=lapses)
    return lag, predictions


def _first_guess(
    rows: ndarray, targets: ndarray, times: ndarray, train: ndarray, test: ndarray
) -> ndarray | None:
    """What each step [T] earned, by the lag at which its features predict a target best.

    `targets` [T, 2] are the rewards, and what a step's own features leave of them.
    """
    lags = np.arange(LONGEST_LAG + 1)
    later = np.minimum(np.arange(len(times))[:, None] + lags, len(times) - 1)
    known = (times[later] - times[:, None] == lags) & (train | test)[later]
    known = np.repeat(known, 2, axis=1)
    centred = targets - targets[train].mean(axis=0)
    ahead = np.where(known, centred[later].reshape(known.shape), 0.0)
    guesses = rows @ ridge(rows[train], ahead[train], 1e-2)

    seen = ahead[test]
    guessed = np.where(known[test], guesses[test], 0.0)
    power = np.linalg.norm(seen, axis=0) * np.linalg.norm(guessed, axis=0) + 1e-300
    correlations = (np.sum(seen * guessed, axis=0) / power).reshape(len(lags), 2)
    if correlations[:, 0].argmax() == 0:  # then only what the step leaves can tell of a lag
        correlations[:, 0] = 0
    correlations[0] = 0
    if correlations.max() <= 4 / np.sqrt(test.sum()):
        return None
    return guesses[:, correlations.argmax()]


def _shares(
    earned: ndarray, at_once: ndarray, rewards: ndarray, times: ndarray, train: ndarray
) -> ndarray:
    """The share of each lag from 0, by non-negative least squares. Slight ones are set to 0."""
    from scipy.optimize import nnls  # slow to load

    lags = np.arange(1, LONGEST_LAG + 1)
    earlier = np.maximum(np.flatnonzero(train)[:, None] - lags, 0)
    reached = times[train, None] >= lags
    columns = np.c_[np.where(reached, earned[earlier], 0.0), rewards[train]]
    others = np.c_[at_once[train], np.ones(train.sum())]
    columns -= others @ np.linalg.lstsq(others, columns, rcond=None)[0]
    shares, misfit = nnls(columns[:, :-1], columns[:, -1], maxiter=2000)

    errors = misfit / np.sqrt(len(columns)) / (np.linalg.norm(columns[:, :-1], axis=0) + 1e-300)
    smallest = np.minimum(np.maximum(0.2 * shares.max(), 3 * errors), shares.max())
    shares[shares < smallest] = 0
    return np.r_[0, np.trim_zeros(shares, "b")] / max(shares.sum(), 1e-300)


def _traced_back(values: ndarray, times: ndarray, shares: ndarray) -> ndarray:
    """Each value [T], shared among the earlier steps that may have earned it. The total is kept."""
    total = np.zeros(len(values))
    rows = np.arange(len(values))
    for lag in np.flatnonzero(shares):
        sources = np.where(times >= lag, rows - lag, rows)
        total += shares[lag] * np.bincount(sources, values, len(values))
    return total


def _owed(earned: ndarray, times: ndarray, shares: ndarray) -> ndarray:
    """What has been earned by each step [T], and is yet to be paid."""
    return _lagged(earned, times, 1 - np.cumsum(shares))


def _lagged(values: ndarray, times: ndarray, shares: ndarray) -> ndarray:
    """Σ over k of shares[k]·values[t - k], within each slice."""
    total = np.zeros(values.shape)
    for lag in np.flatnonzero(np.abs(shares) > 1e-9):
        rows = np.flatnonzero(times >= lag)
        total[rows] += shares[lag] * values[rows - lag]
    return total

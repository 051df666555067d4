"""Whole episodes as the rows of a regression of their last payments.

One step tells little of a payment that rests on all of them, so here each episode is a row.
"""

import numpy as np
from numpy import ndarray

from ecmem.core.features import flatten
from ecmem.fitting.folds import episode_folds
from ecmem.history.past import Past, Total
from ecmem.history.regressions import MAX_PRODUCTS, products, ridge_residuals, standardised
from ecmem.history.steps import LatestSteps

MIN_GAIN = 0.1  # the least that counts, as a share of the payments' variance

_MIN_SHARE = 0.5  # of the rewards' variance, that the last payments must hold
_MIN_EPISODES = 60
_MAX_EPISODES = 1500
_FOLDS = 4
_KNOTS = 12
_SHOWN_CURVES = 2  # of what is shown already, which get their chance first


def unexplained_episodes(steps: LatestSteps, known: Past) -> "Episodes | None":
    """The latest whole episodes, if enough of their payments is unexplained for a past to gain."""
    lasts = _paying_rows(steps)
    if not len(lasts):
        return None
    episodes = Episodes(steps, lasts, known)
    return episodes if episodes.errors.mean() > MIN_GAIN else None


def _paying_rows(steps: LatestSteps) -> ndarray:
    """The last rows [E] of whole episodes; none unless they are many, and are paid the most."""
    graph = steps.graph
    ends = steps.column("terminated") | steps.column("truncated")
    is_whole = steps.column("predecessor")[steps.firsts] < 0
    _, pending = graph.payments.of(steps.slots)
    lasts = np.flatnonzero(ends & is_whole & ~pending & (steps.previous >= 0))
    lasts = lasts[-_MAX_EPISODES:]
    rewards = steps.column("reward")
    if len(lasts) < _MIN_EPISODES or not standardised(rewards[lasts, None]).size:
        return lasts[:0]
    if len(lasts) * rewards[lasts].var() < _MIN_SHARE * (~ends).sum() * rewards[~ends].var():
        return lasts[:0]
    return lasts


class Episodes:
    """E whole episodes, each with its last payment.

    Attributes:
        pasts: for each of K totals that could be remembered, the known past with that one.
        totals: their values [E, K] at each episode's end.
        errors: the squared errors [E] that any further past must beat.
    """

    def __init__(self, steps: LatestSteps, lasts: ndarray, known: Past) -> None:
        graph = steps.graph
        self._steps = steps
        self._lasts = lasts
        self._folds = episode_folds(lasts, _FOLDS, np.random.default_rng(0))
        self._payments = standardised(steps.column("reward")[lasts, None], limit=np.inf)

        obs = flatten(graph.observation_space, steps.obs)
        bases = [known]
        if steps.may_be_amounts and not known.has_actions:
            bases.append(known._replace(amounts=True))
        self.pasts: list[Past] = []
        columns = [np.zeros((len(lasts), 0))]
        for base in bases:
            actions = flatten(steps.tracker(base).action_space, steps.actions)
            totals, values = self._totals(actions, obs)
            self.pasts += [base._replace(totals=(*base.totals, total)) for total in totals]
            columns.append(values)
        every_total = np.column_stack(columns)
        is_new = np.array([past.totals[-1] not in known.totals for past in self.pasts], bool)
        kept = np.flatnonzero(is_new & (np.ptp(every_total, axis=0) > 0))
        self.pasts = [self.pasts[index] for index in kept]
        self.totals = every_total[:, kept]

        # What is shown at the end, with the totals that are known after the last action too.
        last_obs = flatten(graph.observation_space, graph.read_next_obs(steps.slots[lasts]))
        known_totals = every_total[:, ~is_new]
        shown = np.column_stack([known_totals, last_obs, steps.shown(known, lasts)])
        self._shown = standardised(shown)
        sums = self.sums(np.column_stack([np.ones(len(obs)), obs, obs**2]))
        self._features = np.column_stack([self._shown, standardised(np.c_[sums, every_total])])
        self.errors = self._lowered_to_credit(self._errors_without_a_curve())

    def _totals(self, actions: ndarray, obs: ndarray) -> tuple[list[Total], ndarray]:
        """Each total of the flat `actions` [T, A] and `obs` [T, D], and its values [E, K]."""
        if actions.shape[1] > MAX_PRODUCTS:
            return [], np.zeros((len(self._lasts), 0))
        totals = [Total(action) for action in range(actions.shape[1])]
        values = [self.sums(actions)]
        if actions.shape[1] * obs.shape[1] <= MAX_PRODUCTS:
            totals += [Total(*pair) for pair in np.ndindex(actions.shape[1], obs.shape[1])]
            values.append(self.sums(products(actions, obs)))
        return totals, np.column_stack(values)

    def sums(self, values: ndarray) -> ndarray:
        """The sums [E, K] of `values` [T, K] over each episode."""
        firsts = self._steps.firsts
        sums = [np.bincount(firsts, column)[firsts[self._lasts]] for column in values.T]
        return np.reshape(sums, (len(sums), len(self._lasts))).T

    def _errors_without_a_curve(self) -> ndarray:
        """The squared errors [E] of plain sums, and of curves of what is shown at the end.

        Those curves stay among the features that later fits start from.
        """
        errors = self._residuals(self._features)[:, 0] ** 2
        for _ in range(_SHOWN_CURVES):
            if errors.mean() <= MIN_GAIN or not self._shown.size:
                break
            column = self._shown[:, self.best_curved(self._shown)]
            curved = self.errors_with_a_curve(column)
            if curved.mean() >= errors.mean():
                break
            errors = curved
            self._features = np.column_stack([self._features, _steps_of(column)])
        return errors

    def errors_with_a_curve(self, column: ndarray) -> ndarray:
        """The squared errors [E] once a curve of that column [E] is among the features."""
        return self.errors_with(_steps_of(column))

    def errors_with(self, columns: ndarray) -> ndarray:
        """The squared errors [E] once those columns [E, K] are among the features."""
        return self._residuals(np.column_stack([self._features, columns]))[:, 0] ** 2

    def _lowered_to_credit(self, errors: ndarray) -> ndarray:
        """Those errors [E], lowered to credit's if it does better. That is no gain of memory."""
        credit = self._steps.graph.credit
        left_by_credit = 1 - credit.finding.explained if credit else 1.0
        return errors - max(errors.mean() - left_by_credit, 0.0)

    def best_curved(self, columns: ndarray) -> int:
        """Which of the columns [E, K] has the curve that best fits what the features leave."""
        left = self._residuals(self._features)
        fits = (ridge_residuals(_steps_of(column), left, self._folds) for column in columns.T)
        return int(np.argmin([np.mean(fit**2) for fit in fits]))

    def _residuals(self, features: ndarray) -> ndarray:
        return ridge_residuals(features, self._payments, self._folds)


def _steps_of(column: ndarray) -> ndarray:
    """A basis [E, F] for curves of a column [E]: itself, and a step at each of some quantiles."""
    knots = np.unique(np.quantile(column, np.arange(1, _KNOTS + 1) / (_KNOTS + 1)))
    return standardised(np.column_stack([column, column[:, None] > knots]))

"""Models of a log as it was: its chance of each action, and its values.

Both the learner and the estimates stand on them. Every prediction here is cross-fitted: it comes
from a model that never saw the row's episode (Chernozhukov et al., 2018).
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.fitting.choice import standard_error
from ecmem.fitting.interactions import telling_products
from ecmem.fitting.losses import CrossEntropy, SquaredError
from ecmem.fitting.rivals import Rival, best_of, best_predictor, fit_rivals
from ecmem.fitting.sample import Sample
from ecmem.logs.methods.episodes import MIN_EPISODES, Episodes
from ecmem.logs.methods.history import History
from ecmem.logs.methods.levels import Levels
from ecmem.policy.distributions import softmax

LONG_DECAY = 0.8  # the λ of long episodes

_VALUE_SWEEPS = 2
_IMPUTATIONS = 3  # turns, since the returns that they are imputed from may be cut off themselves
_MAX_MISMATCH = 0.05  # between given and fitted probabilities, unless it is within 3 errors
_MAX_SHARPENING = 2.0  # of logits, where the log's actions are all but certain
_NEWTON_STEPS = 3
_MAX_COST_VARIANCE = 0.1  # the share that the level may leave unexplained, for costs to be known


class Errors(NamedTuple):
    """Temporal-difference `errors` [N] under the `values` [N], and the first fit of those."""

    errors: ndarray
    values: ndarray
    returns: ndarray  # [N]
    fit_of_returns: Rival


class Baseline:
    """The inputs of a log's models, and its own policy's chances.

    Attributes:
        sample: Each row's observation, history and earlier rewards, in that order, and then
            the products of two observations that bear on the actions or the returns.
        prognostic: The inputs that go with the returns. Those are likeliest to change an effect.
        behaviours: The rival models of the log's policy. Their outputs are logits.
        behaviour: The best of those.
        chances: Its probability of each level, [N, K], calibrated.
        costs: What each level is known to cost, [K].
        probs: The probability [N] of the level that was taken: the log's own figure, if that is
            there and agrees with its actions, and else the fitted one.
        mismatch: The mean of fitted over given probabilities, where it shows those to be wrong.
    """

    def __init__(
        self, log: Episodes, levels: Levels, history: History, rng: np.random.Generator
    ) -> None:
        self.log = log
        self.levels = levels
        self.history = history
        self.costs = _known_costs(log, len(levels))
        self._similarity = levels.similarity(log.actions)
        earned = np.round(log.sums_before(log.rewards), 9)
        # Rows that have a given probability may be those of a newer policy.
        inputs = np.column_stack([log.obs, history.along(log), earned, np.isnan(log.probs)])
        returns = log.sums_to_go(log.rewards, 1.0)
        targets = np.column_stack([returns, history.summary[log.actions]])
        products = telling_products(log.obs.astype(float), targets)
        self.sample = Sample(np.column_stack([inputs, products]), log.groups, rng)
        self.prognostic = self.sample.correlated_with(returns)

        self.behaviours = self.fit_behaviours(self.sample)
        self.behaviour = best_of(self.behaviours, self.sample, standard_errors=0)[0]
        self.chances = _calibrated_chances(self.behaviour.outputs, log)
        fitted = np.maximum(self.chances[np.arange(len(log)), log.actions], 1e-12)
        self.mismatch = _mismatch(fitted, log.probs, len(levels))
        self.probs = fitted
        if self.mismatch is None:
            self.probs = np.where(np.isnan(log.probs), fitted, log.probs)
        # Under these weights the actions are as if drawn by `chances`, whatever else chose them.
        self.weights = fitted / self.probs
        self.contrasts = np.eye(len(levels))[log.actions] - self.chances

    def fit_behaviours(self, sample: Sample, trees: bool = True) -> dict[str, Rival]:
        """The rival models of the log's policy, from the inputs that `sample` offers."""
        bases = self.levels.bases(self.log.actions)
        losses = [CrossEntropy(self.log.actions, self.log.allowed, basis) for basis in bases]
        return fit_rivals(sample, losses, trees)

    def fit_values(self, targets: ndarray, sample: Sample | None = None) -> Rival:
        """The mean of `targets` [N] before each step's action, by default from all inputs."""
        loss = SquaredError.of_regression(targets, self.weights)
        values = best_predictor(self.sample if sample is None else sample, [loss])
        if self.log.count < MIN_EPISODES:  # the folds' models would jump within an episode
            return values._replace(outputs=values.model(self.sample.inputs))
        return values

    def fit_errors(self, rewards: ndarray, gamma: float) -> Errors:
        """The temporal-difference errors of the `rewards` [N], under values fitted to them.

        The returns of long episodes are too noisy to show a value's slopes well, and a wrong slope
        passes for an action's effect. So there the values are corrected by sweeps of TD(λ).
        """
        log = self.log
        returns = log.sums_to_go(rewards, gamma)
        fitted = self.fit_values(returns)
        values = fitted.outputs[:, 0]
        errors = rewards + gamma * log.following(values) - values
        for _ in range(_VALUE_SWEEPS if log.is_long else 0):
            correction = self.fit_values(log.sums_to_go(errors, gamma * LONG_DECAY))
            values = values + correction.outputs[:, 0]
            errors = rewards + gamma * log.following(values) - values
        return Errors(errors, values, returns, fitted)

    def of_taken(self, values: ndarray) -> ndarray:
        """Of `values` [N, K], those [N] of the levels that the log took."""
        return values[np.arange(len(values)), self.log.actions]

    def coverage(self, chosen: ndarray) -> ndarray:
        """The log's chance [N] of taking the `chosen` levels [N], or ones like them."""
        return np.sum(self.chances * self._similarity[chosen], axis=1)

    def shifts(self, chosen: ndarray, max_ratio: float | None = None) -> ndarray:
        """ρ - 1 [N], for the importance ratio ρ of the policy that takes the `chosen` levels [N].

        Where ρ would pass `max_ratio`, the shift is scaled down as a whole, so its mean stays 0.
        The default is the root of the log's size (Ionides, 2008).
        """
        if max_ratio is None:
            max_ratio = max(np.sqrt(len(chosen)), 2 * len(self.levels))
        coverage = self.coverage(chosen)
        match = self.weights * self._similarity[chosen, self.log.actions]
        return (match - coverage) / np.maximum(coverage, 1 / max_ratio)

    def completed(self, rewards: ndarray, gamma: float) -> ndarray:
        """The `rewards` [N], with what was still to come added where a record is cut off early.

        That is imputed from the returns that followed like steps in records that went on.
        """
        log = self.log
        completed = rewards
        for _ in range(_IMPUTATIONS if log.lost.any() else 0):
            later = log.following(log.sums_to_go(completed, gamma))
            loss = SquaredError.of_regression(later, np.where(log.last, 0.0, self.weights))
            imputed = best_predictor(self._with_actions, [loss]).outputs[:, 0]
            completed = rewards + gamma * np.where(log.lost, imputed, 0)
        return completed

    @cached_property
    def _with_actions(self) -> Sample:
        inputs = np.column_stack([self.sample.inputs, self.history.summary[self.log.actions]])
        return Sample(inputs, self.log.groups, self.sample.rng)


def _calibrated_chances(logits: ndarray, log: Episodes) -> ndarray:
    """The chances [N, K] of held-out `logits` [N, K], by temperature scaling (Guo et al., 2017).

    Boosting stops early, so its logits vary too little. What they miss is confounding that remains.
    """
    spread = logits - logits.mean(axis=0)
    of_taken = spread[np.arange(len(log)), log.actions]

    def chances_at(factor: float) -> ndarray:
        return softmax(np.where(log.allowed, logits + (factor - 1) * spread, -np.inf))

    factor = 1.0
    for _ in range(_NEWTON_STEPS):
        chances = chances_at(factor)
        means = np.sum(chances * spread, axis=1)
        curvature = np.sum(chances * spread**2) - means @ means
        step = np.sum(of_taken - means) / max(curvature, 1e-12)
        factor = float(np.clip(factor + step, 1, _MAX_SHARPENING))
    return chances_at(factor)


def _known_costs(log: Episodes, levels: int) -> ndarray:
    """Each level's mean cost [K], if the level all but fixes a step's cost, and else zeros."""
    counts = np.bincount(log.actions, minlength=levels)
    means = np.bincount(log.actions, log.costs, levels) / np.maximum(counts, 1)
    if np.var(log.costs - means[log.actions]) >= _MAX_COST_VARIANCE * np.var(log.costs):
        return np.zeros(levels)
    return means


def _mismatch(fitted: ndarray, given: ndarray, levels: int) -> float | None:
    """If the given probabilities are right, any policy's importance ratios have a mean of 1."""
    ratios = (fitted / given)[~np.isnan(given)]
    if not len(ratios):
        return None
    own_part = levels / len(fitted)  # each row counts toward its own level's fitted share
    if abs(ratios.mean() - 1) > own_part + max(3 * standard_error(ratios), _MAX_MISMATCH):
        return float(ratios.mean())
    return None

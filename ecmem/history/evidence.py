"""Which past is worth remembering: a choice among rivals, on held-out episodes.

A past matters in one of two ways, and a rival's loss is the sum of a term for each:

- It predicts the next observation where the present one cannot. Any model of a rich simulator
  leaves errors that the last steps hint at, so only a large share of the variance counts.
- It changes what an action earns. Predicting the reward is not enough, as a payment that sums up
  an episode is predicted by a past that no policy needs. So what the present leaves of the reward
  is regressed on the past times what it leaves of the action (the R-learner; Nie and Wager, 2021),
  or on how near the action came to an amount that the past predicts.

Each term is measured in the least gain that counts, so a rival must win by more than 1. What shows
only in an episode's last payment is sought apart, in `totals` and `late_effects`.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from threadpoolctl import threadpool_limits

from ecmem.fitting.choice import choose, standard_error
from ecmem.fitting.folds import episode_sums
from ecmem.history.episodes import Episodes, unexplained_episodes
from ecmem.history.late_effects import LateEffects
from ecmem.history.past import NOTHING, Past
from ecmem.history.regressions import (
    MAX_PRODUCTS,
    action_contrasts,
    curves,
    network_residuals,
    products,
    ridge_residuals,
)
from ecmem.history.rivals import MAX_STATE, narrower_pasts, wider_pasts, with_levels
from ecmem.history.steps import LatestSteps, Rows
from ecmem.history.totals import weigh_a_total
from ecmem.memory.graph import Graph

FIRST_TEST = 2000  # steps. Another follows each time that they have doubled.

# The least gains that count, as shares of a variance.
_MIN_OBS_GAIN = 0.2
_MIN_REWARD_GAIN = 0.04
# Where the observation and the action explain most of the reward, as by a price, less counts for a
# first part: this share of what they leave, down to a floor. What they leave of credit is only
# this regression's misfit.
_MIN_SHARE_OF_THE_REST = 0.2
_REWARD_GAIN_FLOOR = 0.005
STANDARD_ERRORS = 3.0
_SPARED_GAIN = 0.05

_MIN_ROWS = 400
_MAX_AIMED = 4  # amounts in one action
_AIM_WIDTHS = np.array([0.05, 0.15, 0.45], np.float32)  # in standard deviations of an amount
_SHUFFLES = 8


class Gain(NamedTuple):
    """How far a rival past beat what was remembered before, where 1 is the least that counts."""

    rival: str
    gain: float
    standard_error: float
    chosen: bool = False


class Evidence(NamedTuple):
    """The past to remember, and the gains in each contest that was held for it."""

    past: Past
    gains: tuple[Gain, ...] = ()


def is_test_due(steps: int, tested_at: int) -> bool:
    """Whether to weigh the evidence after so many steps, if it was last weighed at `tested_at`."""
    return steps >= max(2 * tested_at, FIRST_TEST)


def choose_past(graph: Graph, known: Past) -> Evidence:
    """`known`, with all that the latest steps clearly add to it.

    Parts are added one at a time, by forward selection. No generator of the caller's is used.
    """
    if len(graph) < _MIN_ROWS:
        return Evidence(known)
    steps = LatestSteps(graph)
    rows = Rows(steps)
    episodes_for = cache(partial(unexplained_episodes, steps))
    contests = [partial(_add_a_part, steps, rows), partial(_add_a_total, steps, episodes_for)]
    if _may_be_blurred(graph):
        contests.append(partial(_add_a_part, steps, rows.as_paid()))
    contests.append(partial(_add_a_part_that_pays_late, steps, episodes_for))

    with threadpool_limits(1):  # or else the choice could depend on the number of cores
        evidence = latest = _first_won(contests, known)
        while latest.past != known:
            known = latest.past
            latest = _first_won(contests, known)
            if latest.past != known:
                evidence = Evidence(latest.past, evidence.gains + latest.gains)
    return evidence


def _may_be_blurred(graph: Graph) -> bool:
    """Whether credit is in use, and misses enough of the payments for a past to lie behind that."""
    if not (graph.credit and graph.credit.finding.in_use):
        return False
    return 1 - graph.credit.finding.explained > _MIN_REWARD_GAIN


def _first_won(contests: Sequence[Callable[[Past], Evidence]], known: Past) -> Evidence:
    """The first addition to `known` that any contest makes, with each rival's best gain so far."""
    gains: list[Gain] = []
    for contest in contests:
        evidence = contest(known)
        gains += evidence.gains
        if evidence.past != known:
            break
    ranked = sorted(gains, key=lambda each: (each.chosen, each.gain))
    best = {each.rival: each for each in ranked}
    return Evidence(evidence.past, tuple(sorted(best.values(), key=lambda each: -each.gain)))


def _add_a_part(steps: LatestSteps, rows: Rows, known: Past) -> Evidence:
    contest = _Contest(rows, known, steps.may_be_amounts)
    return _best_addition(steps, contest, known, wider_pasts(steps, known, far=rows.has_episodes))


def _add_a_part_that_pays_late(
    steps: LatestSteps, episodes_for: Callable[[Past], Episodes | None], known: Past
) -> Evidence:
    episodes = episodes_for(known)
    if not episodes:
        return Evidence(known)
    contest = LateEffects(steps, episodes, known)
    if not contest.has_room():
        return Evidence(known)
    wider = sorted(wider_pasts(steps, known, far=True), key=lambda past: steps.tracker(past).size)
    evidence = _best_addition(steps, contest, known, wider)
    # The payment rests on the actions that were taken, so a critic needs those to foresee it.
    with_actions = evidence.past._replace(action_sums=True)
    if evidence.past == known or steps.tracker(with_actions).size > MAX_STATE:
        return evidence
    return evidence._replace(past=with_actions)


def _best_addition(
    steps: LatestSteps, contest: "_Contest | LateEffects", known: Past, wider: list[Past]
) -> Evidence:
    """The first `wider` past that does about as well as any, if it clearly beats `known`."""
    pasts = [known, *wider]

    def winner(rivals: list[Past], standard_errors: float, tolerance: float) -> Past:
        losses = {str(index): contest.losses(past) for index, past in enumerate(rivals)}
        return rivals[int(choose(losses, standard_errors, tolerance).winner)]

    def gain_of(past: Past) -> Gain:
        gains = contest.losses(known) - contest.losses(past)
        return Gain(steps.tracker(past).describe(), float(gains.mean()), standard_error(gains))

    has_lost = winner(pasts, STANDARD_ERRORS, tolerance=1.0) != known
    if has_lost and contest.strengthen_the_present():
        has_lost = winner(pasts, STANDARD_ERRORS, tolerance=1.0) != known
    gains = {past: gain_of(past) for past in pasts[1:]}
    if not has_lost:
        return Evidence(known, tuple(gains.values()))

    # The nearest part that gains almost as much as any does is added. A learner overfits inputs
    # that are idle, so a window is then cut to what it needs.
    tolerance = _SPARED_GAIN * max(each.gain for each in gains.values())
    addition = winner(pasts[1:], standard_errors=1.0, tolerance=tolerance)
    chosen = winner(narrower_pasts(steps, known, addition), 1.0, tolerance)
    gains[chosen] = gain_of(chosen)._replace(chosen=True)
    return Evidence(with_levels(steps, chosen), tuple(gains.values()))


def _add_a_total(
    steps: LatestSteps, episodes_for: Callable[[Past], Episodes | None], known: Past
) -> Evidence:
    episodes = episodes_for(known)
    if not episodes or not episodes.pasts:
        return Evidence(known)
    found = weigh_a_total(episodes)
    if steps.tracker(found.past).size > MAX_STATE:
        return Evidence(known)
    gain = float(found.gains.mean())
    error = standard_error(found.gains)
    chosen = gain > max(STANDARD_ERRORS * error, 1.0)
    gains = (Gain(steps.tracker(found.past).describe(), gain, error, chosen),)
    return Evidence(found.past if chosen else known, gains)


class _Contest:
    """Scores pasts against the `known` one, whose inputs count as the present."""

    def __init__(self, rows: Rows, known: Past, may_be_amounts: bool) -> None:
        self._rows = rows
        self._known = known
        self._present = present = rows.inputs(known)
        self._curves = curves(present, rows.actions)
        features = np.column_stack([present, self._curves])
        self._rewards = ridge_residuals(features, rows.rewards, rows.folds)

        self._contrasts = [action_contrasts(present, rows.actions, rows.folds)]
        if may_be_amounts:
            self._contrasts.append(action_contrasts(present, rows.amounts, rows.folds))
        # An action's effect is sought where the reward is uncertain, such as at a maze's fork.
        squares = self._rewards**2
        variances = squares - ridge_residuals(present, squares, rows.folds)
        self._deviations = np.sqrt(np.maximum(variances, 0) / max(squares.mean(), 1e-12))

        self._errors = {known: (self._obs_errors(present), self._reward_errors(present))}
        self._best_obs_errors = self._errors[known][0]  # of any model of the present
        self._min_reward_gain = _MIN_REWARD_GAIN
        if known == NOTHING and not rows.are_credit:
            of_the_rest = _MIN_SHARE_OF_THE_REST * self._errors[known][1].mean()
            self._min_reward_gain = np.clip(of_the_rest, _REWARD_GAIN_FLOOR, _MIN_REWARD_GAIN)

    def strengthen_the_present(self) -> bool:
        """Let a neural network predict from the present, and return whether it does better.

        The last change predicts the next in any smooth system, and so a past can beat a weak model
        though nothing is hidden. The network is slow, and is asked only once a past has won.
        """
        rows = self._rows
        if self._best_obs_errors.mean() <= _MIN_OBS_GAIN:
            return False
        features = np.column_stack([self._present, rows.actions])[rows.goes_on]
        left = network_residuals(features, rows.changes, rows.folds[rows.goes_on])
        errors = np.zeros(len(self._present))
        errors[rows.goes_on] = np.mean(left**2, axis=1)
        if errors.mean() >= self._best_obs_errors.mean():
            return False
        self._best_obs_errors = errors
        return True

    def losses(self, past: Past) -> ndarray:
        """Each held-out episode's loss [E], scaled so that their mean is that of the rows."""
        if past not in self._errors:
            self._errors[past] = self._errors_of(past)
        obs_errors, reward_errors = self._errors[past]
        if self._best_obs_errors.mean() <= max(obs_errors.mean(), _MIN_OBS_GAIN):
            obs_errors = self._best_obs_errors
        errors = obs_errors / _MIN_OBS_GAIN + reward_errors / self._min_reward_gain
        sums = episode_sums(errors, self._rows.groups)
        return sums * len(sums) / len(errors)

    def _errors_of(self, past: Past) -> tuple[ndarray, ndarray]:
        """Both kinds of error [N]. One that is already below its least gain is not fitted again."""
        obs_errors, reward_errors = self._errors[self._known]
        may_gain_obs = self._best_obs_errors.mean() > _MIN_OBS_GAIN
        may_gain_reward = reward_errors.mean() > self._min_reward_gain
        if may_gain_obs or may_gain_reward:
            inputs = self._rows.inputs(past)
            if may_gain_obs:
                obs_errors = self._obs_errors(inputs)
            if may_gain_reward:
                reward_errors = self._reward_errors(inputs)
        return obs_errors, reward_errors

    def _obs_errors(self, inputs: ndarray) -> ndarray:
        """Each row's squared error [N] about the next observation, averaged over its columns."""
        rows = self._rows
        errors = np.zeros(len(inputs))
        if rows.changes.size:
            features = np.column_stack([inputs, self._curves])[rows.goes_on]
            left = ridge_residuals(features, rows.changes, rows.folds[rows.goes_on])
            errors[rows.goes_on] = np.mean(left**2, axis=1)
        return errors

    def _reward_errors(self, inputs: ndarray) -> ndarray:
        """Each row's squared error [N] about the reward, by the best model of actions' effects."""
        scaled = np.column_stack([np.ones(len(inputs), np.float32), inputs]) * self._deviations
        models = [
            products(scaled, contrast)
            for contrast in self._contrasts
            if scaled.shape[1] * contrast.shape[1] <= MAX_PRODUCTS
        ]
        if 0 < self._rows.amounts.shape[1] <= _MAX_AIMED and self._rewards.max() > 0:
            models.append(self._nearness(inputs))
        fits = [ridge_residuals(each, self._rewards, self._rows.folds) for each in models]
        return min((np.sum(left**2, axis=1) for left in [self._rewards, *fits]), key=np.mean)

    def _nearness(self, inputs: ndarray) -> ndarray:
        """Features [N, F] of how much nearer than chance each amount came to the one that pays.

        That one is predicted from the inputs by reward-weighted regression (Peters and Schaal,
        2007). It finds a reward for an exact answer, which no slope in the action can fit.
        """
        rows = self._rows
        weights = np.maximum(self._rewards, 0) ** 2
        misses = ridge_residuals(inputs, rows.amounts, rows.folds, weights / weights.mean())
        contrast = self._contrasts[-1]
        rng = np.random.default_rng(0)
        by_chance = [
            _bumps(misses - contrast + rng.permutation(contrast)) for _ in range(_SHUFFLES)
        ]
        return _bumps(misses) - np.mean(by_chance, axis=0)


def _bumps(misses: ndarray) -> ndarray:
    """Gaussian bumps [N, K·W] of each of the `_AIM_WIDTHS`, at `misses` [N, K]."""
    distances = np.minimum(np.abs(misses[:, :, None] / _AIM_WIDTHS), 8)  # farther would underflow
    return np.exp(-0.5 * distances**2).reshape(len(misses), -1)

"""A policy's gain over a log, from the log's episodes: the doubly robust estimator, cross-fitted.

With the log's value V, the advantage A of each action, and the error ε = r + V' - V - A(a), an
episode's gain is (Jiang and Li, 2016)

    Σ_t  w[t - 1]·A(π) - A(a) + (w[t] - 1)·ε,        w[t] = Π_{s ≤ t} (1 + u[s]),

where 1 + u is a step's importance ratio. Over many steps that product rests on a few episodes.
Then it is expanded in u over the last few steps, and cut after the second order (Tang, Valko and
Munos, 2020). The interval also spans that of the first order over all steps. Where the past matters
beyond what the observations show, what is cut may be large, so it spans every higher order that
tells anything, and the whole product.
"""

import copy
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.special import stdtrit

from ecmem.fitting.choice import standard_error
from ecmem.fitting.rivals import Rival, best_of
from ecmem.logs.methods.baseline import LONG_DECAY, Baseline
from ecmem.logs.methods.effects import STANDARD_ERRORS, Effects, effect_rivals, fit_effects
from ecmem.logs.methods.episodes import Episodes
from ecmem.logs.methods.support import Support

EXACT = "doubly robust"
EXPANDED = "doubly robust to second order"

_MIN_EFFECTIVE = 50  # episodes, for the whole product to be used where the past matters
_MIN_WINDOW = 4  # steps whose ratios count toward the last one's weight
_CHANGE_ERRORS = 2.5  # by which a longer window or a higher order must change the gain
_MIN_CHECKING = 3  # episodes, for that product to be a check on its expansion
_MAX_ORDER = 4
_CLEAR_ERRORS = 2.0
_MAX_CENSORING_WEIGHT = 10
_RARE = 0.02  # of an even chance: a level that is less likely is unsupported
_SCARCE = 0.1  # likewise, where the log also all but never took it


class Interval(NamedTuple):
    """An estimate, and the ends of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of_mean(cls, terms: ndarray, expected_error: float) -> "Interval":
        """Student's interval for the mean of independent `terms` [E].

        If their standard error is below the one that was expected, the two are pooled. The degrees
        of freedom are Satterthwaite's, so they are few if few terms make up the variance.
        """
        seen = standard_error(terms)
        error = max(seen, np.sqrt((seen**2 + expected_error**2) / 2))
        mean = terms.mean()
        freedom = len(terms) - 1.0
        if seen > 0:
            freedom = min(freedom, 2 * _effective_count(((terms - mean) / seen) ** 2))
        margin = stdtrit(freedom, 0.975) * error
        return cls(float(mean), float(mean - margin), float(mean + margin))

    @property
    def cautious(self) -> float:
        """About a standard error below the value: halfway to the low end."""
        return (self.value + self.low) / 2

    def widened(self, below: float, above: float) -> "Interval":
        return Interval(self.value, self.low - below, self.high + above)

    def spanning(self, other: "Interval") -> "Interval":
        return Interval(self.value, min(self.low, other.low), max(self.high, other.high))

    def within(self, low: float, high: float) -> "Interval":
        """Clipped to those bounds. One that lies beyond them is first moved to touch them."""
        shift = np.clip(self.value, low, high) - self.value
        ends = min(self.low, self.low + shift), max(self.high, self.high + shift)
        return Interval(*np.clip([self.value, *ends], low, high).tolist())


class Intervals(NamedTuple):
    """Of a policy's mean return, and of its gain over the log's."""

    value: Interval
    gain: Interval

    def spanning(self, other: "Intervals") -> "Intervals":
        return Intervals(self.value.spanning(other.value), self.gain.spanning(other.gain))


class Finding(NamedTuple):
    """A policy's mean return and its gain over the log's, and the `method` that gave them.

    It `extrapolates` if the past matters, and too few episodes act wholly as the policy would.
    """

    value: Interval
    gain: Interval
    method: str
    extrapolates: bool = False


class Gains(NamedTuple):
    """A policy's gain, as told from `single` steps, from `pairs` too, and from `whole` episodes."""

    single: Interval
    pairs: Interval
    whole: Interval


class _Weights(NamedTuple):
    """The importance weights [N] of each step's state, and of its state and action."""

    before: ndarray
    after: ndarray


class Judge:
    """Fits a log's models once, and then estimates any policy from them.

    Args:
        baseline: Of the log.
        gamma: Below 1, each action is credited with what follows it at that discount. Then only
            gains have a meaning.

    Attributes:
        logged: The mean return of the log's own policy.
        judged: The episodes [E] that gains are estimated from.
    """

    def __init__(self, baseline: Baseline, gamma: float = 1.0) -> None:
        self._baseline = baseline
        self._log = log = baseline.log
        rewards = baseline.completed(log.rewards, gamma)
        errors, values, returns, fit_of_returns = baseline.fit_errors(rewards, gamma)
        decays = [LONG_DECAY, 1.0] if log.is_long else [1.0]
        fitted = fit_effects(baseline, baseline.sample, errors, gamma, decays)
        self._past_matters = log.horizon > 1 and _does_the_past_tell(
            baseline, returns, fit_of_returns, fitted
        )
        effects = fitted.best.outputs
        self._advantages = effects - np.sum(baseline.chances * effects, axis=1, keepdims=True)
        self._taken = baseline.of_taken(self._advantages)
        self._errors = errors - self._taken
        self._noise = log.means_by_time(self._errors**2)
        self._followed = _censoring_weights(log)
        self._returns = values[log.times == 0] + log.totals(self._followed * errors)
        if not log.lost.any():
            self._returns = log.totals(log.rewards)  # which that is, but for rounding
        self.logged = float(self._returns.mean())
        self.judged = np.ones(log.count, bool)

        model = baseline.behaviour.model
        support = Support.of(baseline.sample, log.actions, model, anywhere=False)
        self._supported = support(baseline.sample.inputs)[0]

    def unsupported(self, chosen: ndarray) -> ndarray:
        """Whether the log all but never does as the `chosen` levels [N] do, in each state [N]."""
        coverage = self._baseline.coverage(chosen) * len(self._baseline.levels)
        seen = self._supported[np.arange(len(chosen)), chosen]
        return coverage < np.where(seen, _RARE, _SCARCE)

    def only(self, judged: ndarray) -> "Judge":
        """The same models, for gains that are estimated from the episodes `judged` [E] alone."""
        narrower = copy.copy(self)
        narrower.judged = judged
        return narrower

    def possible(self, found: Intervals) -> Intervals:
        """Those intervals, within the returns that an episode can have.

        The gain's bounds allow for the error in the log's own mean.
        """
        low, high = possible_returns(self._log)
        logged = Interval.of_mean(self._returns, expected_error=0.0)
        gain = found.gain.within(low - self.logged, high - self.logged)
        gain_low = max(min(found.gain.low, gain.low), low - min(logged.high, high))
        gain_high = min(max(found.gain.high, gain.high), high - max(logged.low, low))
        return Intervals(found.value.within(low, high), Interval(gain.value, gain_low, gain_high))

    def __call__(self, chosen: ndarray) -> Finding:
        """Of the policy that takes the `chosen` levels [N], each after the log's earlier steps."""
        log = self._log
        advantages = self._advantages[np.arange(len(log)), chosen]
        shifts = self._baseline.shifts(chosen)
        exact = _products(log, shifts)
        effective = _effective_count(exact.after[log.last][self.judged])
        enough = _MIN_EFFECTIVE if self._past_matters else 2 * _MIN_EFFECTIVE
        if log.horizon == 1 or effective >= enough:
            return Finding(*self._intervals(advantages, exact), EXACT)

        first, second, *higher = self._orders(chosen, advantages, shifts)
        found = self._to_second_order(advantages, first, second)
        # A small log may not show how far back actions matter, so all steps count for the interval.
        found = found.spanning(self._intervals(advantages, _first_order(log, shifts, log.horizon)))

        is_checked = effective >= _MIN_CHECKING
        checks = [weights for weights in higher if self._tells(advantages, weights)]
        if is_checked:
            checks.append(exact)
        for weights in checks:
            own = self._intervals(advantages, weights)
            if _differ(self._gains(advantages, weights), self._gains(advantages, second)):
                found = self.possible(own).spanning(found)
            elif self._past_matters:
                found = found.spanning(own)
        return Finding(*found, EXPANDED, extrapolates=self._past_matters and not is_checked)

    def gains(self, chosen: ndarray) -> Gains:
        """Of the policy that takes the `chosen` levels [N], with each order's interval apart."""
        log = self._log
        advantages = self._advantages[np.arange(len(log)), chosen]
        shifts = self._baseline.shifts(chosen)
        first, second, *_ = self._orders(chosen, advantages, shifts)
        orders = (first, second, _products(log, shifts))
        return Gains(*(self._intervals(advantages, weights).gain for weights in orders))

    def _orders(self, chosen: ndarray, advantages: ndarray, shifts: ndarray) -> list[_Weights]:
        """The weights to each order from the first."""
        # A product of several large ratios would be the estimate's whole variance.
        typical = 1 / max(np.median(self._baseline.coverage(chosen)), 1e-3)
        tame = self._baseline.shifts(chosen, 2 * typical if self._past_matters else typical)
        return _expansions(self._log, shifts, tame, self._window(advantages, shifts))

    def _tells(self, advantages: ndarray, weights: _Weights) -> bool:
        """Whether those weights give an interval that is narrower than the returns' range."""
        gain = self._intervals(advantages, weights).gain
        return bool(gain.high - gain.low < np.ptp(self._returns))

    def _to_second_order(self, advantages: ndarray, first: _Weights, second: _Weights) -> Intervals:
        """Spans both orders. The step to the second is shrunk as by James and Stein."""
        step = self._gains(advantages, second) - self._gains(advantages, first)
        trust = max(1 - (standard_error(step) / max(abs(step.mean()), 1e-100)) ** 2, 0)
        of_first = self.possible(self._intervals(advantages, first))
        of_second = self.possible(self._intervals(advantages, second))
        return Intervals(
            value=_between(of_first.value, of_second.value, trust),
            gain=_between(of_first.gain, of_second.gain, trust),
        )

    def _gains(self, advantages: ndarray, weights: _Weights) -> ndarray:
        """Each judged episode's term in the estimate of the gain."""
        terms = weights.before * advantages - self._taken + (weights.after - 1) * self._errors
        return self._log.totals(self._followed * terms)[self.judged]

    def _intervals(self, advantages: ndarray, weights: _Weights) -> Intervals:
        """Of the value and of the gain.

        The few episodes with large weights may happen to agree, as when rewards are rare. So each
        standard error is checked against what those weights would give with the log's usual noise.
        """

        def expected_error(factors: ndarray) -> float:
            variances = self._log.totals((self._followed * factors) ** 2 * self._noise)
            return np.sqrt(variances[self.judged].sum()) / self.judged.sum()

        gains = self._gains(advantages, weights)
        returns = self._returns[self.judged]
        values = returns - returns.mean() + self.logged + gains
        value = Interval.of_mean(values, expected_error(weights.after))
        return Intervals(value, Interval.of_mean(gains, expected_error(weights.after - 1)))

    def _window(self, advantages: ndarray, shifts: ndarray) -> int:
        """The fewest steps back beyond which actions are not seen to matter: Lepski's rule."""
        log = self._log
        windows = [2 * _MIN_WINDOW if self._past_matters else _MIN_WINDOW]
        while windows[-1] < log.horizon:
            windows.append(2 * windows[-1])
        gains = [self._gains(advantages, _first_order(log, shifts, each)) for each in windows]
        for index, own in enumerate(gains[:-1]):
            if not any(_differ(longer, own) for longer in gains[index + 1 :]):
                return windows[index]
        return windows[-1]


def _does_the_past_tell(
    baseline: Baseline, returns: ndarray, values: Rival, effects: Effects
) -> bool:
    """Whether earlier actions help to tell the `values` of the `returns` [N], or the `effects`."""
    sample = baseline.sample
    of_actions = baseline.log.obs.shape[1] + baseline.history.action_entries()
    blind = sample.only(np.setdiff1d(sample.columns, of_actions))
    rivals = {"without": baseline.fit_values(returns, blind), "with": values}
    if best_of(rivals, sample, _CLEAR_ERRORS)[1].winner == "with":
        return True
    if not np.isin(effects.best.model.used_columns(), of_actions).any():
        return False
    rivals = effect_rivals(baseline, blind, effects.residuals) | {"with": effects.best}
    return best_of(rivals, sample, STANDARD_ERRORS)[1].winner == "with"


def effective_episodes(baseline: Baseline, chosen: ndarray) -> float:
    """The effective number of episodes that took the `chosen` levels [N] at every step."""
    log = baseline.log
    return _effective_count(_products(log, baseline.shifts(chosen)).after[log.last])


def possible_returns(log: Episodes) -> tuple[float, float]:
    """The least and the most that an episode could earn, from the log's rewards at each step."""
    inner = np.append(log.rewards[~log.last | log.lost], 0.0)
    final = log.rewards[log.last & ~log.lost]
    steps = log.horizon - 1
    return float(final.min() + steps * inner.min()), float(final.max() + steps * inner.max())


def _differ(terms: ndarray, others: ndarray) -> bool:
    """Whether two estimates clearly differ, from the same episodes' terms [E] in each."""
    changes = terms - others
    return abs(changes.mean()) > _CHANGE_ERRORS * standard_error(changes)


def _effective_count(weights: ndarray) -> float:
    """How many equal weights those [E] are worth, by Kish's formula."""
    return float(weights.sum() ** 2 / (weights @ weights + 1e-300))


def _between(first: Interval, second: Interval, trust: float) -> Interval:
    """Both orders' intervals, around a value that is that share of the way to the second.

    The orders that were left out may add as much again as the second is trusted to.
    """
    step = float(trust * (second.value - first.value))
    second = second.widened(below=max(-step, 0), above=max(step, 0))
    return first._replace(value=first.value + step).spanning(second)


def _products(log: Episodes, shifts: ndarray) -> _Weights:
    before = np.ones(len(log))
    for rows in log.by_time[1:]:
        before[rows] = np.minimum(before[rows - 1] * (1 + shifts[rows - 1]), 1e100)
    return _Weights(before, before * (1 + shifts))


def _first_order(log: Episodes, shifts: ndarray, window: int) -> _Weights:
    """1 + the sum of the `shifts` [N] over the last `window` steps."""
    earlier = _recent_sums(log, shifts, window - 1)
    return _Weights(1 + earlier, 1 + earlier + shifts)


def _expansions(log: Episodes, shifts: ndarray, tame: ndarray, window: int) -> list[_Weights]:
    """The weights to each order from the first. Their products are of the `tame` shifts [N].

    The sums of products of so many recent steps follow from the sums of powers, by Newton.
    """
    powers = [_recent_sums(log, tame**power, window - 1) for power in range(1, _MAX_ORDER + 1)]
    products = [np.ones(len(log)), powers[0]]
    expansions = [_first_order(log, shifts, window)]
    for order in range(2, _MAX_ORDER + 1):
        terms = [(-1) ** k * products[order - 1 - k] * powers[k] for k in range(order)]
        products.append(np.sum(terms, axis=0) / order)
        before, after = expansions[-1]
        with_this_step = products[order] + products[order - 1] * tame
        expansions.append(_Weights(before + products[order], after + with_this_step))
    return expansions


def _recent_sums(log: Episodes, values: ndarray, steps: int) -> ndarray:
    """The sum [N] of `values` [N] over up to so many steps before each."""
    sums = log.sums_before(values)
    return sums - sums[np.arange(len(log)) - np.minimum(log.times, steps)]


def _censoring_weights(log: Episodes) -> ndarray:
    """One over the chance [N] that a record was still kept at each step, by Kaplan and Meier."""
    lost = np.bincount(log.times, log.lost)
    going_on = np.bincount(log.times, ~log.last | log.lost)
    kept = np.cumprod(np.append(1.0, 1 - lost / np.maximum(going_on, 1)))
    return 1 / np.maximum(kept[log.times], 1 / _MAX_CENSORING_WEIGHT)

"""The rules that turn rewards and values into targets, by name."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch, rows_of
from ecmem.core.errors import InputError, InputWarning, hint, number_within, warn, whole_number
from ecmem.core.imports import locate
from ecmem.returns import sweeps

# (rewards [T], discounts [T], values [T]) of one trajectory, in time order -> targets [T]
RuleFunction = Callable[..., ndarray]

BUILT_IN = ("one-step", "max", "blend", "lean", "twin")
_KEYWORDS = {"steps", "trace", "bonus"}  # that a user's rule may ask for
_registered: dict[str, RuleFunction] = {}


def register_rule(name: str, function: RuleFunction) -> None:
    """Give a name to a target rule of your own.

    The function is also given those of these keywords that it names: `steps`, the batch of the same
    rows; `trace` [T], the factor on λ after each step; and `bonus` [T], the part of each value that
    the successor's return lacks, such as SAC's entropy. For a rule that does not name `bonus`, that
    is moved from the values into the rewards. A rule with a method `prepare(steps)` is first given
    all of a sweep's rows at once, and returns more columns for `steps`.

    Args:
        name: what then stands for it, as `rule` of a sweep or `target_rule` of an agent. It may not
            be a built-in rule's.
        function: `function(rewards, discounts, values)` gets one trajectory or window, as three
            arrays [T] in time order, and returns its targets [T]. `values[t]` is the value at step
            t's next observation, and `discounts[t]` is γ, or 0 if the episode terminated there.
    """
    if name in BUILT_IN:
        raise InputError(f"{name!r} is a built-in rule; choose another name")
    if not callable(function):
        raise InputError(f"a rule is a function of rewards, discounts and values, not {function!r}")
    _registered[name] = function


def registered() -> dict[str, RuleFunction]:
    """The rules that `register_rule` has been given, by name."""
    return dict(_registered)


class Estimates(NamedTuple):
    """A critic's bootstrap values for N steps, which a `value_fn` may return in place of an array.

    This is an input to `EpisodicMemory.sweep`. It is unrelated to `Estimate`, which is a result:
    what a policy would earn, as judged from a log.

    Args:
        values: the value [N] at each next observation, or [N, K] for K columns that are swept
            apart.
        trace: a factor [N] on λ after each step. 0 cuts the trajectory there, as Watkins's Q(λ)
            does at an exploratory action.
        bonus: the part [N] of each value that the successor's return lacks, such as SAC's entropy.
    """

    values: Any
    trace: ndarray | None = None
    bonus: ndarray | None = None

    def of_rows(self, rows: ndarray | slice) -> "Estimates":
        """The estimates of some of the steps.

        Args:
            rows: their indices, or a slice.
        """
        return Estimates(*(None if part is None else part[rows] for part in self))


class Steps(NamedTuple):
    """T linked steps, as `ecmem.returns.sweeps` takes them."""

    rewards: ndarray  # [T]
    terminated: ndarray  # [T]
    successors: ndarray  # [T], the index of the step that follows, or -1
    start: int = 0  # the index of the oldest step

    def discounts(self, gamma: float) -> ndarray:
        """The factor [T] on what follows each step: γ, or 0 if it terminated."""
        return np.where(self.terminated, 0.0, gamma)


@dataclass
class Rule:
    """A target rule with its options, checked. `EpisodicMemory.sweep` explains the options."""

    name: str | RuleFunction = "max"
    horizon: int | None = None
    blend: float = 0.7
    floor: bool = False
    rise: float = 0.9
    averaged_with: "Rule | None" = None  # the target is then the mean of the two rules'
    cuts_slips: bool = False  # see `_without_slips`

    def __post_init__(self) -> None:
        self.blend = number_within("blend", self.blend, 0, 1)
        self.rise = number_within("rise", self.rise, 0, 1)
        if self.name == "lean" and self.rise < self.blend:
            raise InputError(f"rise must be at least blend ({self.blend}), not {self.rise}")
        if self.horizon is not None:
            self.horizon = whole_number("horizon", self.horizon)
        self.function = None if self.name in BUILT_IN else _find_function(self.name)
        self._prepare = getattr(self.function, "prepare", None)
        self._keywords: set[str] = set()
        if self.function:
            if self.horizon:
                raise InputError("horizon works with the built-in rules only; leave it out")
            self._keywords = keywords_of(self.function, after=3) & _KEYWORDS

    @property
    def takes_columns(self) -> bool:
        """Whether values may have any number of columns, each of which is swept apart."""
        return self.name != "twin"

    @property
    def reads_steps(self) -> bool:
        """Whether `targets` needs the steps as a batch."""
        return "steps" in self._keywords

    @property
    def value_shape(self) -> tuple[int, ...]:
        """The shape of the value that one step needs, and of its target."""
        return (2,) if self.name == "twin" else ()

    @property
    def weights(self) -> tuple[float, float]:
        """λ where the successor's return is above the value, and λ where it is below."""
        if self.name == "one-step":
            return 0.0, 0.0
        if self.name == "max":
            return 1.0, 0.0
        if self.name == "lean":
            return self.rise, self.blend
        return self.blend, self.blend

    def require_mergeable(self) -> None:
        """Refuse a rule that cannot be used where trajectories are joined."""
        if self.function or self.name == "twin":
            raise InputError(
                f"the rule {self.name!r} needs single trajectories; "
                "with merge, use max, lean, blend or one-step"
            )

    def targets(
        self, steps: Steps, estimates: Estimates, gamma: float, batch: Batch | None = None
    ) -> ndarray:
        """The targets [T], or [T, K] for values [T, K]. `batch` is needed if `reads_steps`."""
        if self._prepare and batch:
            batch = batch | self._prepare(batch)
        if self.cuts_slips:
            estimates = _without_slips(steps, estimates)
        if self.takes_columns and estimates.values.ndim > 1:
            columns = [
                self._own_targets(steps, estimates._replace(values=column), gamma, batch)
                for column in np.ascontiguousarray(estimates.values.T)
            ]
            return np.stack(columns, axis=1)
        targets = self._own_targets(steps, estimates, gamma, batch)
        if self.averaged_with:
            other_targets = self.averaged_with.targets(steps, estimates, gamma)
            return np.mean([targets, other_targets], axis=0)
        return targets

    def _own_targets(
        self, steps: Steps, estimates: Estimates, gamma: float, batch: Batch | None
    ) -> ndarray:
        if self.function:
            return _users_targets(self.function, self._keywords, steps, estimates, gamma, batch)
        rewards, terminated, successors, start = steps
        values, trace, bonus = estimates
        if self.name == "one-step":
            return _one_step_targets(rewards, terminated, values, gamma)
        horizon = 0 if self.horizon is None else min(self.horizon, len(rewards))
        if self.name == "twin":
            return self._twin_targets(steps, estimates, gamma, horizon)
        rise, fall = self.weights
        if horizon:
            return sweeps.sweep_within(
                rewards, values, terminated, successors, horizon, gamma, rise, fall, trace, bonus
            )
        return sweeps.sweep(
            rewards, values, terminated, successors, start, gamma, rise, fall, trace, bonus
        )

    def _twin_targets(
        self, steps: Steps, estimates: Estimates, gamma: float, horizon: int
    ) -> ndarray:
        """GEM's targets [T, 2] (Hu et al., 2021): each critic picks a horizon for the other."""
        rewards, terminated, successors, start = steps
        values, trace, bonus = estimates
        swapped = np.ascontiguousarray(values[:, ::-1])
        columns = [
            sweeps.sweep_twin(
                rewards, pair, terminated, successors, start, horizon, gamma, trace, bonus
            )
            for pair in (values, swapped)
        ]
        targets = np.stack(columns, axis=1)
        if self.floor:
            one_step = _one_step_targets(rewards[:, None], terminated[:, None], values, gamma)
            np.maximum(targets, one_step, out=targets)
        return targets


def discounted_returns(steps: Steps, gamma: float) -> ndarray:
    """The Monte Carlo returns [T], to the last linked step and with no bootstrap."""
    return Rule("blend", blend=1).targets(steps, Estimates(np.zeros_like(steps.rewards)), gamma)


def _without_slips(steps: Steps, estimates: Estimates) -> Estimates:
    """Cut the trace wholly before a slip: an exploratory action that ended the episode badly.

    Its reward says nothing of what the greedy action would have earned. Carried back, it would
    make every state beside a cliff look as bad as the fall.
    """
    trace = estimates.trace
    if trace is None:
        return estimates
    following = steps.successors
    values = estimates.values.reshape(len(following), -1).min(axis=1)
    ends_badly = steps.terminated[following] & (steps.rewards[following] < values)
    return estimates._replace(trace=np.where(ends_badly & (trace < 1), 0.0, trace))


def _one_step_targets(
    rewards: ndarray, terminated: ndarray, values: ndarray, gamma: float
) -> ndarray:
    """r + γ·v, from arrays that broadcast. The value after a terminated step may be NaN."""
    return rewards + gamma * np.where(terminated, 0.0, values)


def _find_function(name: str | RuleFunction) -> RuleFunction:
    """A user's rule, from itself, its registered name or "module:name"."""
    if callable(name):
        return name
    if isinstance(name, str) and name in _registered:
        return _registered[name]
    if isinstance(name, str) and ":" in name:
        return locate(name, "rule")
    raise InputError(f"unknown rule {name!r}; {hint(name, [*BUILT_IN, *_registered])}")


def keywords_of(function: Callable[..., object], after: int) -> set[str]:
    """The names of a function's parameters, but for the first `after` of them."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:  # a compiled function does not tell
        return set()
    return set(names[after:])


def _users_targets(
    function: RuleFunction,
    keywords: set[str],
    steps: Steps,
    estimates: Estimates,
    gamma: float,
    batch: Batch | None,
) -> ndarray:
    """The targets [T] by a user's rule, which is called on one trajectory at a time."""
    rewards = steps.rewards
    discounts = steps.discounts(gamma)
    values, trace, bonus = estimates
    if bonus is not None and "bonus" not in keywords:
        rewards = rewards + discounts * bonus
        values = values - bonus
    if trace is not None and "trace" not in keywords:
        message = "the rule takes no keyword `trace`, so traces are not cut"
        warn(message, InputWarning)
    values = np.where(steps.terminated, 0.0, values)
    offered = {
        "steps": batch,
        "trace": np.ones(len(values)) if trace is None else trace,
        "bonus": np.zeros(len(values)) if bonus is None else bonus,
    }
    targets = np.empty(len(values))
    for rows in sweeps.trajectories(steps.successors, steps.start):
        wanted = {name: rows_of(offered[name], rows) for name in keywords}
        result = np.asarray(function(rewards[rows], discounts[rows], values[rows], **wanted))
        if result.shape != rows.shape or not np.isfinite(result).all():
            raise InputError(
                f"a rule must return one finite target for each of its {len(rows)} steps; "
                f"it returned {np.count_nonzero(np.isfinite(result))}, in shape {result.shape}"
            )
        targets[rows] = result
    return targets

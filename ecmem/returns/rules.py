"""The rules that turn rewards and values into targets, by name."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.batches import rows_of
from ecmem.core.errors import InputError, InputWarning, hint, number_within, whole_number
from ecmem.core.imports import locate
from ecmem.returns import sweeps

# (rewards [T], discounts [T], values [T]) of one trajectory, in time order -> targets [T]
RuleFunction = Callable[..., ndarray]

BUILT_IN = ("one-step", "max", "blend", "lean", "twin")
_KEYWORDS = {"steps", "trace", "bonus"}
_registered: dict[str, RuleFunction] = {}


def register_rule(name: str, function: RuleFunction) -> None:
    """Let `name` stand for a rule of your own, as `rule` of a sweep or `target_rule` of an agent.

    `function(rewards, discounts, values)` gets one trajectory or window, as three [T] arrays in
    time order, and returns its [T] targets. `values[t]` is the value at step t's next observation.

    It is also given those of these keywords that it names: `steps`, the batch of the same rows;
    `trace` [T], the factor on λ after each step; and `bonus` [T], the part of each value that the
    successor's return lacks, such as SAC's entropy. For a rule that does not name `bonus`, that is
    moved from the values into the rewards. A rule with a method `prepare(steps)` is first given
    all of a sweep's rows at once, and returns more columns for `steps`.
    """
    if name in BUILT_IN:
        raise InputError(f"{name!r} is a built-in rule; choose another name")
    if not callable(function):
        raise InputError(f"a rule is a function of rewards, discounts and values, not {function!r}")
    _registered[name] = function


def registered() -> dict[str, RuleFunction]:
    return dict(_registered)


class Estimates(NamedTuple):
    """What a `value_fn` may return in place of bare values.

    Attributes:
        values: [N] at each next observation, or [N, K] for K columns that are swept apart.
        trace: [N], a factor on λ after each step. 0 cuts the trajectory there.
        bonus: [N], the part of each value that the successor's return lacks, such as an entropy.
    """

    values: Any
    trace: ndarray | None = None
    bonus: ndarray | None = None

    def of_rows(self, rows: Any) -> "Estimates":
        """The same, for those rows alone."""
        return Estimates(*(None if part is None else part[rows] for part in self))


class Steps(NamedTuple):
    """Linked steps, as `ecmem.returns.sweeps` takes them."""

    rewards: ndarray
    terminated: ndarray
    successors: ndarray
    start: int = 0


@dataclass
class Rule:
    """A rule with its options, checked."""

    name: str | RuleFunction = "max"
    horizon: int | None = None
    blend: float = 0.7
    floor: bool = False
    rise: float = 0.9
    averaged_with: "Rule | None" = None  # the target is then the mean of the two rules'

    def __post_init__(self) -> None:
        self.blend = number_within("blend", self.blend, 0, 1)
        self.rise = number_within("rise", self.rise, 0, 1)
        if self.name == "lean" and self.rise < self.blend:
            raise InputError(f"rise must be at least blend ({self.blend}), not {self.rise}")
        if self.horizon is not None:
            self.horizon = whole_number("horizon", self.horizon)
        self.function = None if self.name in BUILT_IN else _find(self.name)
        self._prepare = getattr(self.function, "prepare", None)
        if self.function and self.horizon:
            raise InputError("horizon works with the built-in rules only; leave it out")
        self._keywords = keywords_of(self.function, 3) & _KEYWORDS if self.function else set()

    @property
    def takes_columns(self) -> bool:
        """Whether values may have any number of columns."""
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
        """λ where the longer return is the better one, and where it is the worse."""
        fixed = {"one-step": (0.0, 0.0), "max": (1.0, 0.0), "lean": (self.rise, self.blend)}
        return fixed.get(str(self.name), (self.blend, self.blend))

    def require_mergeable(self) -> None:
        if self.function or self.name == "twin":
            raise InputError(
                f"the rule {self.name!r} needs single trajectories; "
                "with merge, use max, lean, blend or one-step"
            )

    def targets(
        self, steps: Steps, estimates: Estimates, gamma: float, batch: Any = None
    ) -> ndarray:
        """[T], or a column for each of the values'. `batch` holds the steps, for `reads_steps`."""
        if self._prepare and batch:
            batch = batch | self._prepare(batch)
        if self.takes_columns and estimates.values.ndim > 1:
            each = [estimates._replace(values=x) for x in np.ascontiguousarray(estimates.values.T)]
            return np.stack([self._targets(steps, x, gamma, batch) for x in each], axis=1)
        found = self._targets(steps, estimates, gamma, batch)
        if self.averaged_with:
            return np.mean([found, self.averaged_with.targets(steps, estimates, gamma)], axis=0)
        return found

    def _targets(self, steps: Steps, estimates: Estimates, gamma: float, batch: Any) -> ndarray:
        rewards, terminated, successors, start = steps
        values, trace, bonus = estimates
        horizon = min(self.horizon or 0, len(rewards))
        if self.function:
            return _apply(self.function, self._keywords, steps, estimates, gamma, batch)
        if self.name == "one-step":
            return rewards + gamma * np.where(terminated, 0.0, values)
        if self.name == "twin":
            columns = [
                sweeps.sweep_twin(
                    rewards, pair, terminated, successors, start, horizon, gamma, trace, bonus
                )
                for pair in (values, np.ascontiguousarray(values[:, ::-1]))
            ]
            targets = np.stack(columns, axis=1)
            if self.floor:
                one_step = rewards[:, None] + gamma * np.where(terminated[:, None], 0.0, values)
                np.maximum(targets, one_step, out=targets)
            return targets
        options = gamma, *self.weights, trace, bonus
        if horizon:
            return sweeps.sweep_within(rewards, values, terminated, successors, horizon, *options)
        return sweeps.sweep(rewards, values, terminated, successors, start, *options)


def _find(name: str | RuleFunction) -> RuleFunction:
    if callable(name):
        return name
    if isinstance(name, str) and name in _registered:
        return _registered[name]
    if isinstance(name, str) and ":" in name:
        return locate(name, "rule")
    raise InputError(f"unknown rule {name!r}; {hint(name, [*BUILT_IN, *_registered])}")


def keywords_of(function: Callable[..., Any], after: int) -> set[str]:
    """The names of its parameters, but for so many at the start."""
    try:
        return set(list(inspect.signature(function).parameters)[after:])
    except ValueError:  # a compiled function does not tell
        return set()


def _apply(
    function: RuleFunction,
    keywords: set[str],
    steps: Steps,
    estimates: Estimates,
    gamma: float,
    batch: Any,
) -> ndarray:
    rewards, discounts = steps.rewards, gamma * ~steps.terminated
    values, trace, bonus = estimates
    if bonus is not None and "bonus" not in keywords:
        rewards, values = rewards + discounts * bonus, values - bonus
    if trace is not None and "trace" not in keywords:
        warnings.warn("the rule takes no keyword `trace`, so traces are not cut", InputWarning, 1)
    values = np.where(steps.terminated, 0.0, values)
    offered = {
        "steps": batch,
        "trace": np.ones(len(values)) if trace is None else trace,
        "bonus": np.zeros(len(values)) if bonus is None else bonus,
    }
    targets = np.empty(len(values))
    for rows in sweeps.trajectories(steps.successors, steps.start):
        more = {name: rows_of(offered[name], rows) for name in keywords}
        result = np.asarray(function(rewards[rows], discounts[rows], values[rows], **more))
        if result.shape != rows.shape or not np.isfinite(result).all():
            raise InputError(
                f"a rule must return one finite target for each of its {len(rows)} steps; "
                f"it returned {np.count_nonzero(np.isfinite(result))}, in shape {result.shape}"
            )
        targets[rows] = result
    return targets

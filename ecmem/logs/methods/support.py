"""Where a log supports each action: the positivity that any claim about its effect rests on.

A level is unsupported beyond the range of any one input in which the log took it, and where a
model of the log's policy gives it a chance so low that it was all but never taken. Among choices
that model is linear, so in a corner that takes several inputs to tell, effects are interpolated.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.fitting.additive import Additive
from ecmem.fitting.sample import Sample
from ecmem.policy.distributions import softmax

MIN_TAKEN = 5  # times, for a level to be chosen anywhere

_MIN_EXPECTED = 12  # times that a level would have been taken on a side, for its absence to tell
_NEVER = 0.03  # of a level's usual rate: a lower one counts as never
_MAX_FLOOR = 0.25  # of its usual rate


class Support(NamedTuple):
    """L limits on single inputs, and a floor on each of K levels' chances.

    Limit l rules out `levels[l]` where `signs[l] * inputs[columns[l]] < bounds[l]`.

    Attributes:
        behaviour: The logits of a model of the log's policy.
        floors: The least probability [K] under that model at which a level is supported.
    """

    behaviour: Additive
    floors: ndarray
    levels: ndarray
    columns: ndarray
    signs: ndarray
    bounds: ndarray

    @classmethod
    def of(cls, sample: Sample, taken: ndarray, behaviour: Additive, anywhere: bool) -> "Support":
        """From the level `taken` [N] in each row. With `anywhere`, only rare ones are ruled out."""
        chances = softmax(behaviour(sample.inputs))
        counts = np.bincount(taken, minlength=chances.shape[1])
        usable = counts >= min(MIN_TAKEN, counts.max())
        floors = np.where(usable, 0.0, np.inf)
        rows = {int(level): np.flatnonzero(taken == level) for level in np.flatnonzero(usable)}
        limits = []
        if not anywhere:
            for level, own in rows.items():
                bound = _lower_bound(np.sort(chances[:, level]), chances[own, level])
                floors[level] = np.clip(bound, 0, _MAX_FLOOR * len(own) / len(taken))
            limits = [
                limit for column in sample.columns for limit in _limits(sample, int(column), rows)
            ]
        levels, columns, signs, bounds = np.reshape(limits, (-1, 4)).T
        return cls(
            behaviour=behaviour,
            floors=floors,
            levels=levels.astype(np.int64),
            columns=columns.astype(np.int64),
            signs=signs.astype(np.float32),
            bounds=bounds.astype(np.float32),
        )

    @classmethod
    def everywhere(cls, inputs: int, count: int) -> "Support":
        """That of so many levels, which rules none out."""
        indices = np.zeros(0, np.int64)
        numbers = np.zeros(0, np.float32)
        behaviour = Additive.fixed(inputs, np.zeros(count))
        return cls(behaviour, np.zeros(count), indices, indices, numbers, numbers)

    def __call__(self, inputs: ndarray) -> tuple[ndarray, ndarray]:
        """Whether each level is supported [N, K] at `inputs` [N, D], and its chance [N, K]."""
        inputs = np.asarray(inputs, np.float32)
        chances = softmax(self.behaviour(inputs))
        supported = chances >= self.floors
        rows, limits = np.nonzero(self.signs * inputs[:, self.columns] < self.bounds)
        supported[rows, self.levels[limits]] = False
        return supported, chances

    def with_min_floor(self, floor: float) -> "Support":
        return self._replace(floors=np.maximum(self.floors, floor))

    def used_columns(self) -> ndarray:
        """The indices of the inputs that can rule a level out."""
        if np.isin(self.floors, (0, np.inf)).all():
            return np.unique(self.columns)
        return np.union1d(self.columns, self.behaviour.used_columns())

    def state_dict(self) -> dict:
        """Its arrays by name."""
        return self._asdict() | {"behaviour": self.behaviour.state_dict()}

    @classmethod
    def from_state(cls, state: dict) -> "Support":
        """The support that `state_dict` gave."""
        arrays = {name: state[name] for name in cls._fields if name != "behaviour"}
        return cls(Additive.from_state(state["behaviour"]), **arrays)


def _limits(sample: Sample, column: int, rows: dict[int, ndarray]) -> list[tuple]:
    """The level, column, sign and bound of each limit on one input. `rows` are each level's."""
    limits = []
    for sign in (1, -1):
        values = sign * sample.inputs[:, column]
        ordered = np.sort(values)
        for level, own in rows.items():
            bound = _lower_bound(ordered, values[own])
            if np.isfinite(bound):
                limits.append((level, column, sign, bound))
    return limits


def _lower_bound(everywhere: ndarray, where_taken: ndarray) -> float:
    """The value below which an action was all but never taken, or -inf if there is none.

    `everywhere` are a quantity's sorted values in all rows, and `where_taken` in the action's own.
    """
    lowest = np.sort(where_taken)[: int(_NEVER * len(where_taken)) + 1]
    expected = np.searchsorted(everywhere, lowest) * len(where_taken) / len(everywhere)
    shortfall = _NEVER * expected - np.searchsorted(lowest, lowest)
    best = shortfall.argmax()
    return float(lowest[best]) if shortfall[best] >= _NEVER * _MIN_EXPECTED else -np.inf

"""A step's credit, from a model of all the ways in which its reward is paid.

A reward has up to three parts: what the step earns at once, such as a running cost; what earlier
steps earned, at a lag; and a payment for a whole segment. A reward that the first two leave far
from explained is such a payment.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel
from ecmem.core.errors import InputError
from ecmem.credit.features import ROWS_AT_ONCE, StepFeatures
from ecmem.credit.lags import Lag
from ecmem.credit.segments import RewardModel, share_out
from ecmem.credit.steps import Inputs, Slices
from ecmem.credit.terms import AVERAGED, PAYING, SUMMED


class Parts(NamedTuple):
    """What a model predicts from each step alone. Each array is [T]."""

    prompt: ndarray  # what the step earns and is paid at once
    lagged: ndarray  # what it earns to be paid at a lag
    summed: ndarray  # what it adds to its segment's payment
    paying: ndarray  # what it adds if it is the paying step
    averaged: ndarray  # what it adds, times the size of its segment, though it does not earn that


class CreditModel(NamedTuple):
    features: StepFeatures
    prompt: ndarray | None = None  # the weights [F] of what is earned at once; None: nothing is
    threshold: float = 0.0  # a reward that is further than this from what is expected is a payment
    lag: Lag | None = None
    payments: RewardModel | None = None  # None: they stay where they were paid
    averaged: bool = False  # whether running rewards are noise, so that their mean stands for them

    @property
    def reach(self) -> int:
        """How many steps before and after it a step's credit depends on, beyond its segment."""
        return len(self.lag.shares) if self.lag else 0

    @property
    def running(self) -> "CreditModel":
        """The model of the running rewards alone, which is enough to tell where payments are."""
        return self._replace(payments=None)

    def parts(self, inputs: Inputs, terminated: ndarray) -> Parts:
        """What the model predicts from each of those steps."""
        if self._linear_weights():
            parts = self.parts_of_features(self.features(inputs, terminated))
        else:
            parts = Parts(*np.zeros((len(Parts._fields), len(terminated))))
        if self.payments:
            by_place = {SUMMED: parts.summed, PAYING: parts.paying, AVERAGED: parts.averaged}
            for term in self.payments.terms:
                by_place[term.place] += term(inputs)
        return parts

    def parts_of_features(self, rows: ndarray) -> Parts:
        """As much of the `parts` as is linear in the steps' features [T, F]."""
        parts = {name: np.zeros(len(rows)) for name in Parts._fields}
        for name, weights in self._linear_weights().items():
            parts[name] = _weighted_sums(rows, weights)
        return Parts(**parts)

    def read_parts(self, steps: Slices, read: Callable[[ndarray], Inputs]) -> Parts:
        """The `parts` of those steps, whose inputs are read from their slots a few at a time."""
        return self.parts_at(steps.slots, steps.terminated, read)

    def parts_at(
        self, slots: ndarray, terminated: ndarray, read: Callable[[ndarray], Inputs]
    ) -> Parts:
        """As `read_parts`, for steps [T] that need not be slices of trajectories."""
        parts = np.zeros((len(Parts._fields), len(slots)))
        if self.payments or self._linear_weights():
            for begin in range(0, len(slots), ROWS_AT_ONCE):
                rows = slice(begin, begin + ROWS_AT_ONCE)
                parts[:, rows] = self.parts(read(slots[rows]), terminated[rows])
        return Parts(*parts)

    def expected(self, steps: Slices, parts: Parts) -> ndarray:
        """Each step's running reward [T]."""
        if not self.lag:
            return parts.prompt
        return parts.prompt + self.lag.arriving(parts.lagged, steps.times, steps.ends)

    def closes(self, steps: Slices, parts: Parts) -> ndarray:
        """Whether each step [T] closes a segment."""
        surprises = steps.paid_at_once - self.expected(steps, parts)
        return steps.marked | (np.abs(surprises) > self.threshold)

    def amounts(self, steps: Slices, parts: Parts) -> ndarray:
        """The payment [T] that each step would have had for its segment, if it closed one."""
        surprises = steps.paid_at_once - self.expected(steps, parts)
        is_running = steps.paid_later & (np.abs(surprises) <= self.threshold)
        return np.where(is_running, 0.0, surprises) + np.nan_to_num(steps.afterwards)

    def credit(self, steps: Slices, parts: Parts, closes: ndarray, cut: ndarray) -> ndarray:
        """Each step's credit [T]. `cut` marks steps whose segments began before their slices."""
        expected = self.expected(steps, parts)
        amounts = np.where(closes, self.amounts(steps, parts), 0.0)
        running = expected if self.averaged else steps.rewards - amounts
        if self.lag:
            earned = self.lag.credit(parts.lagged, running - expected, steps.times, steps.ends)
            running = parts.prompt + earned
        if not self.payments:
            return running + amounts

        lasts, sizes = steps.split(closes)
        firsts = lasts - sizes + 1
        unmoved = parts.paying[lasts] + np.add.reduceat(parts.averaged, firsts) / sizes
        predicted = parts.summed.copy()
        predicted[lasts] += np.where(closes[lasts], unmoved, 0.0)
        known = closes[lasts] & ~steps.pending[lasts] & ~cut[firsts]
        settled = np.where(known, amounts[lasts], np.nan)
        return running + share_out(
            self.payments, predicted, sizes, settled, steps.terminated[lasts]
        )

    def state_dict(self) -> dict:
        return {
            "features": self.features.state,
            "prompt": self.prompt,
            "threshold": self.threshold,
            "lag": self.lag._asdict() if self.lag else None,
            "payments": self.payments.state_dict() if self.payments else None,
            "averaged": self.averaged,
        }

    @classmethod
    def from_state(cls, state: dict) -> "CreditModel":
        model = cls(
            features=StepFeatures(state["features"]),
            prompt=state["prompt"],
            threshold=state["threshold"],
            lag=Lag(**state["lag"]) if state["lag"] else None,
            payments=RewardModel.from_state(state["payments"]) if state["payments"] else None,
            averaged=state["averaged"],
        )
        shape = model.features.kinds.shape
        if any(weights.shape != shape for weights in model._linear_weights().values()):
            raise InputError("its model of the reward does not fit its features")
        return model

    def _linear_weights(self) -> dict[str, ndarray]:
        """The weights [F] of each of the `Parts` that has any."""
        weights = {
            "prompt": self.prompt,
            "lagged": self.lag.weights if self.lag else None,
            "summed": self.payments.weights if self.payments else None,
        }
        return {name: x for name, x in weights.items() if x is not None and x.any()}


@kernel
def _weighted_sums(rows: ndarray, weights: ndarray) -> ndarray:
    """rows @ weights, rounded alike whatever the other rows are, as an exact resume needs."""
    totals = np.zeros(len(rows))
    for row in range(len(rows)):
        for column in range(len(weights)):
            totals[row] += rows[row, column] * weights[column]
    return totals

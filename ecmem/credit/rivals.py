"""The rival models of a segment's payment. A new one is a class here, and an entry in `RIVALS`.

Some say that earlier steps earned the payment, and so move it. The others predict it though no
earlier step earned it, and if one of them wins, the payment stays where it was paid. What any of
them credits to a step depends on that step alone, so a policy needs no hidden state to use it.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.credit.features import OF_AN_ENDING, OF_THE_ACTION, OF_THE_STATE
from ecmem.credit.parts import PartSearch, choice_parts
from ecmem.credit.search import Shape, are_uneven
from ecmem.credit.segments import MIN_PAYMENTS, NEARLY_ALL, RewardModel, Segments
from ecmem.credit.terms import AVERAGED, SUMMED
from ecmem.fitting.regression import Design

_MANY_PARTS = 4  # of an action; for fewer, a search for one curve at a time is enough


class Fit(NamedTuple):
    predictions: ndarray  # [B]: of every segment's payment
    model: RewardModel | None = None  # None: the payments stay where they were paid


class Rival:
    """A model of the payments of those segments."""

    summary = ""  # what it predicts a payment by, in words
    moves = True  # whether it can credit earlier steps
    price = 0.0  # the share of what it explains that is counted against it, for its complexity

    def __init__(self, segments: Segments) -> None:
        self.segments = segments

    def applies(self) -> bool:
        """Whether it has anything to say of these segments."""
        return True

    def fit(self, train: ndarray) -> Fit:
        """Fit it to the segments where `train` [B] is true."""
        raise NotImplementedError


class Mean(Rival):
    """payment = a constant"""

    summary = "their mean"
    moves = False

    def fit(self, train: ndarray) -> Fit:
        payments = self.segments.payments
        return Fit(np.full(len(payments), payments[train & self.segments.late].mean()))


class Even(Rival):
    """payment = size × a constant. Each step gets an equal share, as in IRCR."""

    summary = "an equal share for each step"
    price = 0.001

    def fit(self, train: ndarray) -> Fit:
        segments = self.segments
        each = segments.payments[train].sum() / segments.sizes[train].sum()
        weights = np.where(segments.features.kinds == "constant", each, 0.0)
        return Fit(each * segments.sizes, RewardModel(weights))


class TimedPrize(Rival):
    """payment = a prize - size × a cost, wherever there is a prize.

    Where every way to a goal passes the same places, a sum can as well put the prize on those, and
    would then pay an agent for loitering there.
    """

    summary = "a prize less a cost for each step"
    moves = False

    def applies(self) -> bool:
        won = self.segments.payments > 0
        sizes = self.segments.sizes[won]
        prizes = self.segments.payments[won]
        if len(prizes) < MIN_PAYMENTS or not (np.ptp(sizes) and np.ptp(prizes)):
            return False
        return bool(np.corrcoef(sizes, prizes)[0, 1] < -(NEARLY_ALL**0.5))

    def fit(self, train: ndarray) -> Fit:
        segments = self.segments
        won = segments.payments > 0
        rows = np.c_[won, ~won, np.where(won, segments.sizes, 0)].astype(float)
        return Fit(rows @ np.linalg.lstsq(rows[train], segments.payments[train])[0])


class PayingStep(Rival):
    """payment = w·φ(paying step) + v·(the segment's mean state)"""

    summary = "the paying step and the states on the way"
    moves = False

    @cached_property
    def design(self) -> Design:
        return predictors(self.segments)

    def fit(self, train: ndarray) -> Fit:
        return Fit(self.design.rows @ self.design.fit(self.segments.payments, train))


class Sums(Rival):
    """payment = Σ w·φ(step): the least-squares return decomposition that RRD approximates."""

    summary = "a sum over the steps"
    price = 0.001

    @cached_property
    def design(self) -> Design:
        segments = self.segments
        if are_uneven(segments.sizes) or not segments.terminated.all():
            return segments.sums
        # Nothing tells an ending's pay from its steps' when all segments end alike.
        of_an_ending = np.isin(segments.features.kinds, OF_AN_ENDING)
        return segments.sums._replace(rows=np.where(of_an_ending, 0.0, segments.sums.rows))

    def fit(self, train: ndarray) -> Fit:
        scale = self.segments.sizes**-0.5  # errors add up over a segment's steps
        scaled = self.design._replace(rows=self.design.rows * scale[:, None])
        weights = scaled.fit(self.segments.payments * scale, train)
        return Fit(self.design.rows @ weights, RewardModel(weights))


class Actions(Rival):
    """payment = Σ w·φ(action) + what `PayingStep` predicts. Only the actions' part is moved."""

    summary = "a sum over the actions, beside what the states predict,"
    price = 0.01

    @cached_property
    def of_the_action(self) -> ndarray:
        return np.isin(self.segments.features.kinds, OF_THE_ACTION)

    @cached_property
    def design(self) -> Design:
        return self.segments.sums.columns(self.of_the_action).beside(predictors(self.segments))

    def applies(self) -> bool:
        return bool(self.of_the_action.any())

    def fit(self, train: ndarray) -> Fit:
        fitted = self.design.fit(self.segments.payments, train)
        weights = np.zeros(len(self.of_the_action))
        weights[self.of_the_action] = fitted[: self.of_the_action.sum()]
        return Fit(self.design.rows @ fitted, RewardModel(weights, spread=False))


class Curves(Rival):
    """payment = Σ over steps of a few curves, each of one input and perhaps scaled by an action.

    A curve may instead be of the paying step, or of the mean state. That part is not moved.
    """

    summary = "a sum of curves of single inputs"
    price = 0.015

    def shapes(self, train: ndarray) -> list[Shape]:
        return self.segments.search.curves(train & self.segments.late)

    def applies(self) -> bool:
        return _any_is_summed(self.shapes(self.segments.all))

    def fit(self, train: ndarray) -> Fit:
        shapes = self.shapes(train)
        terms, predictions = self.segments.search.fit(shapes, train & self.segments.late)
        if not _any_is_summed(shapes):
            return Fit(predictions)
        weights = np.zeros(len(self.segments.features.kinds))
        states_predict = any(shape.place == AVERAGED for shape in shapes)
        return Fit(predictions, RewardModel(weights, spread=not states_predict, terms=terms))


class Interactions(Curves):
    """`Curves`, and surfaces over two inputs, which an action may scale too."""

    summary = "a sum of curves and interactions"
    price = 0.02

    def shapes(self, train: ndarray) -> list[Shape]:
        return self.segments.search.interactions(train & self.segments.late)

    def applies(self) -> bool:
        curves = self.segments.search.curves(self.segments.late)
        return super().applies() and set(self.shapes(self.segments.all)) != set(curves)


class Parts(Curves):
    """`Curves`, and for each part of an action of many choices, a curve for each of its options."""

    summary = "a sum of curves for each part of the action"
    price = 0.02

    @cached_property
    def parts(self) -> list[list[int]]:
        return choice_parts(self.segments.inputs.action)

    @cached_property
    def search(self) -> PartSearch:
        return PartSearch(self.segments, self.parts)

    def shapes(self, train: ndarray) -> list[Shape]:
        return self.search.shapes(train & self.segments.late, known=super().shapes(train))

    def applies(self) -> bool:
        if len(self.parts) < _MANY_PARTS or not self.segments.inputs.obs.size:
            return False
        return self.shapes(self.segments.all) != super().shapes(self.segments.all)


class PayingCurves(Curves):
    """`Interactions` without its sums over steps, so that those must prove their worth."""

    summary = "curves of the paying step and of the states on the way"
    moves = False
    price = 0.005

    def shapes(self, train: ndarray) -> list[Shape]:
        shapes = self.segments.search.interactions(train & self.segments.late)
        return [shape for shape in shapes if shape.place != SUMMED]

    def applies(self) -> bool:
        return bool(self.shapes(self.segments.all))


# The simplest comes first.
RIVALS: dict[str, type[Rival]] = {
    "mean": Mean,
    "even": Even,
    "timed prize": TimedPrize,
    "paying step": PayingStep,
    "sums": Sums,
    "actions": Actions,
    "paying curves": PayingCurves,
    "curves": Curves,
    "parts": Parts,
    "interactions": Interactions,
}


def predictors(segments: Segments) -> Design:
    """All that could predict a payment though no earlier step earned it.

    A reward that goes on in the next step is prompt, so the next one is among them. Where segments
    differ in size, so is their mean state: a healthy patient's steps predict a cure, and a sum that
    paid for them would pay for staying in hospital.
    """
    features = segments.features
    following = segments.following / (segments.payments.std() + 1e-300)
    design = segments.paying.beside(Design.of_one_kind(np.c_[segments.ends > 0, following]))
    design = design.beside(features.arrivals(segments.paying_inputs.next_obs))
    if not are_uneven(segments.sizes):
        return design
    states = segments.sums.columns(np.isin(features.kinds, (*OF_THE_STATE, "curved")))
    return design.beside(states._replace(rows=states.rows / segments.sizes[:, None]))


def _any_is_summed(shapes: list[Shape]) -> bool:
    return any(shape.place == SUMMED for shape in shapes)

"""For an action of many choices: which input decides what each part's options earn.

A search for one term at a time loses each part in the noise of all the others. Here a part's
options are tested together, and every part may gain an input in the same round.
"""

import numpy as np
from numpy import ndarray
from scipy.special import chdtrc

from ecmem.credit.search import Shape
from ecmem.credit.segments import Segments
from ecmem.credit.terms import SUMMED

_ROUNDS = 6
_FALSE_ALARMS = 0.05  # the chance that one round gives a part an input that is idle
_DEGREES = 3  # of the polynomials of an input's ranks, by which it is screened
_FINE_KNOTS = 6
_MAX_WEIGHTS = 1200
_WEIGHTS_PER_PAYMENT = 0.7
_SCREENED_VALUES = 4_000_000  # steps × inputs

Pair = tuple[int, int]  # the place of a part, and the index of an input


def choice_parts(actions: ndarray) -> list[list[int]]:
    """The columns of each choice among flat actions [N, A], but for its last option's.

    A choice is a run of flags of which exactly one is set in every row, or else a flag by itself.
    """
    is_flag = np.logical_and.reduce(np.isin(actions, (0, 1)))
    parts = []
    start = 0
    while start < actions.shape[1]:
        stop = _end_of_one_hot(actions, is_flag, start)
        columns = range(start, stop) if is_flag[start] else range(0)
        varying = [column for column in columns if np.ptp(actions[:, column])]
        if varying:
            parts.append(varying[:-1] or varying)
        start = stop
    return parts


def _end_of_one_hot(actions: ndarray, is_flag: ndarray, start: int) -> int:
    """Where the one-hot run from that column ends; after the column, if there is none."""
    total = np.zeros(len(actions))
    for column in range(start, actions.shape[1]):
        total += actions[:, column]
        if not is_flag[column] or total.max() > 1:
            break
        if total.min() == 1:
            return column + 1
    return start + 1


class PartSearch:
    """Finds curves of the observation, one for each option of a part, that predict payments."""

    def __init__(self, segments: Segments, parts: list[list[int]]) -> None:
        self._segments = segments
        self._parts = parts
        rows = _SCREENED_VALUES // max(segments.inputs.obs.shape[1], 1)
        self._inputs = segments.inputs.only(slice(rows))
        self._owners = np.repeat(np.arange(len(segments.counts)), segments.counts)[:rows]
        self._polynomials = _rank_polynomials(self._inputs.obs)

    def shapes(self, train: ndarray, known: list[Shape]) -> list[Shape]:
        """The `known` shapes, and those of the parts that the `train` segments [B] bear out."""
        pairs: list[Pair] = []
        for _ in range(_ROUNDS):  # with lines, as curves would fit away what is yet to be found
            _, predictions = self._segments.search.fit(self._with(known, pairs, knots=2), train)
            residuals = np.where(train, self._segments.payments - predictions, 0.0)
            found = [pair for pair in self._screen(residuals) if pair not in pairs]
            if not (found and self._is_affordable(pairs + found, 2, train)):
                break
            pairs += found
        knots = _FINE_KNOTS if self._is_affordable(pairs, _FINE_KNOTS, train) else 2
        return self._with(known, pairs, knots)

    def _screen(self, residuals: ndarray) -> list[Pair]:
        """Each part with its best input, where that goes with the `residuals` [B] beyond chance."""
        actions = self._inputs.action
        weighted = (actions - actions.mean(axis=0)) * residuals[self._owners, None]
        pairs = []
        for place, columns in enumerate(self._parts):
            # Orthonormal mixes of the options, whose moments are standard normal by chance.
            mixes = np.linalg.qr(weighted[:, columns])[0]
            squares = np.square(np.tensordot(mixes, self._polynomials, (0, 0))).sum(axis=0)
            as_lines = chdtrc(len(columns), squares[:, 0])
            as_curves = chdtrc(_DEGREES * len(columns), squares.sum(axis=1))
            chances = np.minimum(as_lines, as_curves)
            best = int(np.lexsort((-squares.sum(axis=1), chances))[0])
            if chances[best] < _FALSE_ALARMS / (2 * len(chances)):
                pairs.append((place, best))
        return pairs

    def _with(self, known: list[Shape], pairs: list[Pair], knots: int) -> list[Shape]:
        """The known shapes, and a curve of each pair's input for each option of its part."""
        first_action = self._inputs.obs.shape[1]
        curves = [
            Shape(SUMMED, ((index, knots), (first_action + column, 2)))
            for place, index in pairs
            for column in self._parts[place]
        ]
        return list(dict.fromkeys(known + curves))

    def _is_affordable(self, pairs: list[Pair], knots: int, train: ndarray) -> bool:
        weights = knots * sum(len(self._parts[place]) for place, _ in pairs)
        return weights <= min(_WEIGHTS_PER_PAYMENT * train.sum(), _MAX_WEIGHTS)


def _rank_polynomials(obs: ndarray) -> ndarray:
    """Orthogonal polynomials [N, D, degrees] of each input's ranks, with a variance of 1 or 0."""
    ranks = np.array([np.searchsorted(np.sort(column), column) for column in obs.T]) / len(obs)
    powers = ranks[:, :, None] ** np.arange(_DEGREES + 1)
    polynomials, triangles = np.linalg.qr(powers)
    is_new = np.abs(np.diagonal(triangles, axis1=1, axis2=2)) > 1e-6  # a flag has only a line
    return np.sqrt(len(obs)) * (polynomials * is_new[:, None])[:, :, 1:].transpose(1, 0, 2)

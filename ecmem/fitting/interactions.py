"""Finding the products of two inputs that bear on a target. Greedy trees can miss them wholly."""

import math

import numpy as np
from numpy import ndarray

_MAX_INPUTS = 100  # that are paired
_MAX_ROWS = 20_000  # that are searched
_MAX_PAIRS = 6  # for one target
_MAX_DEVIATIONS = 4

Pair = tuple[int, int]  # the indices of two inputs


def telling_pairs(inputs: ndarray, targets: ndarray) -> list[Pair]:
    """The pairs of `inputs` [N, D] whose centred product goes with any of the `targets` [N, K],
    beyond what chance gives one of so many. An input may be paired with itself.
    """
    some = slice(None, None, math.ceil(len(inputs) / _MAX_ROWS))
    inputs = inputs[some].astype(float)
    varying = np.flatnonzero(inputs.std(axis=0) > 0)[:_MAX_INPUTS]
    if not 0 < 4 * len(varying) < len(inputs):
        return []
    standard = _standardised(inputs[:, varying])
    pairs = {pair for target in targets[some].T for pair in _pairs_for(standard, target)}
    return [(int(varying[first]), int(varying[second])) for first, second in sorted(pairs)]


def telling_products(inputs: ndarray, targets: ndarray) -> ndarray:
    """The products [N, P] of the standardised inputs in each of the `telling_pairs`."""
    first, second = np.array(telling_pairs(inputs, targets), int).reshape(-1, 2).T
    return _standardised(inputs[:, first]) * _standardised(inputs[:, second])


def _standardised(inputs: ndarray) -> ndarray:
    standard = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    return np.clip(standard, -_MAX_DEVIATIONS, _MAX_DEVIATIONS)


def _pairs_for(standard: ndarray, target: ndarray) -> list[Pair]:
    """Forward selection, by a score test of each product against what least squares leaves."""
    terms = np.column_stack([np.ones(len(standard)), standard])
    squares = standard**2
    min_score = math.sqrt(2 * math.log(standard.shape[1] ** 2)) + 1
    pairs: list[Pair] = []
    while len(pairs) < _MAX_PAIRS:
        gram = terms.T @ terms + 1e-6 * np.eye(terms.shape[1])
        left = (target - terms @ np.linalg.solve(gram, target @ terms))[:, None]
        errors = np.sqrt(squares.T @ (squares * left**2)) + 1e-300
        scores = np.abs(standard.T @ (standard * left)) / errors
        first, second = sorted(map(int, np.unravel_index(scores.argmax(), scores.shape)))
        if scores[first, second] < min_score or (first, second) in pairs:
            break
        pairs.append((first, second))
        terms = np.column_stack([terms, standard[:, first] * standard[:, second]])
    return pairs

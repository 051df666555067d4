"""The features of one step, in which its reward is taken to be linear."""

from typing import Any

import numpy as np
from numpy import ndarray

MOST_INPUTS = 400  # a wider observation, such as an image, is not read

_MOST_CURVED, _MOST_PAIRED = 40, 12  # inputs that get hinges, and that get products
_KNOTS = (0.0, -1.0, 1.0, -0.5, 0.5)  # in deviations; a wide input gets the first three
_RANDOM = 48


class StepFeatures:
    """Functions of a step's standardised observation s, next observation s' and action a.

    A function h of the observation appears as (h(s) + h(s')) / 2 and as h(s') - h(s), so that both
    a rate, such as speed, and a potential, such as the way to a goal, are one feature each. A
    terminated step has further features, for what an ending pays.

    Nothing here is a matrix product, whose rounding would depend on the other rows of a batch.
    """

    def __init__(self, state: dict[str, Any]) -> None:
        self.state = state
        nothing = [np.zeros((0, len(state[name]["read"])), "f") for name in ("obs", "action")]
        blocks = self._blocks(nothing[0], nothing[1], nothing[0], np.zeros(0, bool))
        blocks = [(prior, block) for prior, block in blocks if block.shape[1]]
        widths = [block.shape[1] for _, block in blocks]
        self.groups = np.repeat(np.arange(len(blocks)), widths)
        self.priors = np.repeat([prior / block.shape[1] for prior, block in blocks], widths)

    @classmethod
    def scaled_to(cls, obs: ndarray, action: ndarray, next_obs: ndarray) -> "StepFeatures":
        """Standardised by those steps, each [N, D]."""
        state: dict[str, Any] = {"obs": _scaling(np.r_[obs, next_obs]), "action": _scaling(action)}
        changes = _standardised(next_obs, state["obs"]) - _standardised(obs, state["obs"])
        state["pace"] = np.maximum(changes.std(axis=0), 1e-3)
        return cls(state)

    def __call__(
        self, obs: ndarray, action: ndarray, next_obs: ndarray, terminated: ndarray
    ) -> ndarray:
        """Float32 [N, F]."""
        blocks = self._blocks(obs, action, next_obs, terminated)
        return np.concatenate([block for _, block in blocks], axis=1)

    def _blocks(
        self, obs: ndarray, action: ndarray, next_obs: ndarray, terminated: ndarray
    ) -> list[tuple[float, ndarray]]:
        """Each kind of feature, with the share of a reward that it is expected to explain."""
        before, after = (_standardised(rows, self.state["obs"]) for rows in (obs, next_obs))
        action = _standardised(action, self.state["action"])
        middle, change = (before + after) / 2, (after - before) / self.state["pace"]
        constant = np.ones((len(obs), 1), np.float32)
        inputs = np.c_[middle, action]
        ended = terminated[:, None].astype(np.float32)
        blocks = [
            (1.0, constant),
            (1.0, middle),
            (0.1, change),
            (0.1, action),
            (0.1, action**2),
            (0.02, _hinges(action)),
            (0.05, _random_hinges(np.c_[constant, inputs, change])),
            (100.0, ended),
        ]
        if middle.shape[1] <= _MOST_CURVED:
            earlier, later = (np.c_[rows**2, _hinges(rows)] for rows in (before, after))
            paces = np.resize(self.state["pace"], later.shape[1])
            blocks += [
                (0.05, (earlier + later) / 2),
                (0.02, (later - earlier) / paces),
                (100.0, ended * np.c_[after, after**2, change]),
            ]
        if inputs.shape[1] <= _MOST_PAIRED:
            one, other = np.triu_indices(inputs.shape[1], 1)
            blocks.append((0.05, inputs[:, one] * inputs[:, other]))
        return blocks


def _scaling(rows: ndarray) -> dict[str, ndarray]:
    read = np.ptp(rows, axis=0) > 0
    varying = rows[:, read].astype(float)
    return {"read": read, "mean": varying.mean(axis=0), "deviation": varying.std(axis=0)}


def _standardised(rows: ndarray, scaling: dict[str, ndarray]) -> ndarray:
    standard = (rows[:, scaling["read"]] - scaling["mean"]) / scaling["deviation"]
    return np.clip(standard, -30, 30).astype(np.float32)


def _hinges(rows: ndarray) -> ndarray:
    knots = _KNOTS if rows.shape[1] <= _MOST_PAIRED else _KNOTS[:3]
    return np.concatenate([np.maximum(rows - np.float32(knot), 0) for knot in knots], axis=1)


def _random_hinges(rows: ndarray) -> ndarray:
    """Each is of three inputs, the same ones at every call."""
    rng = np.random.default_rng(0)
    picks = rng.integers(rows.shape[1], size=(3, _RANDOM))
    slopes = rng.standard_normal((3, _RANDOM), np.float32) / np.float32(3**0.5)
    total = sum(rows[:, pick] * slope for pick, slope in zip(picks, slopes, strict=True))
    return np.maximum(total + rng.standard_normal(_RANDOM, np.float32) / 2, 0)

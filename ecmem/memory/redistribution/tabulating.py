"""Making a table of effects from a model's credit, corrected by the payments themselves."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.credit.misfit import Correction, Misfit
from ecmem.memory.redistribution.effects import (
    ANY,
    LEVELS,
    Effects,
    best_levels,
    condition_of,
    few_bins,
    same_ranges,
)
from ecmem.tables.features import Input

_MIN_TAKEN = 5  # steps of a level that took an action, for its effect there to be told


class Option(NamedTuple):
    """One choice, or one third of an amount.

    Attributes:
        taken: whether each step of the sample [N] took it.
        credit: those steps' late credit [N], had they taken it.
        taken_in_segments: whether each of the misfit's steps took it.
    """

    name: str
    in_words: str
    taken: ndarray
    credit: ndarray
    taken_in_segments: ndarray


class Tabulator:
    """Makes tables from a sample of steps: their `obs` [N, D], and their `usual` credit [N]."""

    def __init__(self, obs: ndarray, usual: ndarray, misfit: Misfit | None) -> None:
        self._obs = obs
        self._usual = usual
        self._misfit = misfit

    def table(self, part: str, options: list[Option], column: int, meaning: Input) -> Effects:
        """Of a part of the action, at the levels of an input that tell its effects best."""
        values = self._obs[:, column]
        effects = np.array([option.credit for option in options])
        if len(options) > 1:
            bins = few_bins(values)
            effects += self._correction(options, column, bins).shrunk @ bins
            effects -= effects.mean(axis=0)
        masks = best_levels(values, effects)
        conditions = [condition_of(meaning, values[mask]) for mask in masks]
        correction = self._correction(options, column, masks)
        return self._effects(part, options, meaning.name, conditions, masks, correction)

    def of_states(self, column: int, meaning: Input) -> Effects:
        """Of the steps as they were taken."""
        everywhere = np.ones(len(self._obs), bool)
        option = Option(ANY, "any action", everywhere, self._usual, everywhere[:0])
        return self.table(ANY, [option], column, meaning)

    def in_any_state(self, part: str, options: list[Option]) -> Effects:
        """Of actions that earn the same everywhere."""
        masks = np.ones((len(LEVELS), len(self._obs)), bool)
        correction = self._correction(options, column=0, masks=masks[:1])
        return self._effects(part, options, ANY, [ANY] * len(LEVELS), masks, correction)

    def _effects(
        self,
        part: str,
        options: list[Option],
        name: str,
        conditions: list[str],
        masks: ndarray,
        correction: Correction,
    ) -> Effects:
        credit = np.array([[_mean(option, mask) for mask in masks] for option in options])
        return Effects(
            part=part,
            input=name,
            actions=[option.name for option in options],
            actions_in_words=[option.in_words for option in options],
            conditions=conditions,
            credit=credit + correction.shrunk,
            errors=np.broadcast_to(correction.errors, credit.shape),
            mean=float(self._usual.mean()),
        )

    def _correction(self, options: list[Option], column: int, masks: ndarray) -> Correction:
        """At the ranges of a column that `masks` [L, N] make."""
        if not self._misfit or len(options) < 2:
            return Correction(*np.zeros((3, len(options), len(masks))))
        taken = np.array([option.taken_in_segments for option in options])
        levels = same_ranges(masks, self._obs[:, column], self._misfit.inputs.obs[:, column])
        return self._misfit.correction(taken, levels)


def _mean(option: Option, at_level: ndarray) -> float:
    if np.count_nonzero(option.taken & at_level) < _MIN_TAKEN:
        return np.nan
    return float(option.credit[at_level].mean())

"""Pasts that change what an action earns, where that is paid only at the episode's end.

A cue may say which action is right at every step, while only the sum is ever paid. So the
R-learner's terms, the past times what the present leaves of the action, are summed over each
episode, and the payments are regressed on those sums.
"""

import numpy as np
from numpy import ndarray

from ecmem.core.features import flatten
from ecmem.fitting.folds import episode_folds
from ecmem.history.episodes import MIN_GAIN, Episodes
from ecmem.history.past import Past
from ecmem.history.regressions import (
    MAX_PRODUCTS,
    action_contrasts,
    products,
    standardised,
)
from ecmem.history.steps import LatestSteps


class LateEffects:
    """Scores pasts against the `known` one, on the `episodes` of those steps."""

    def __init__(self, steps: LatestSteps, episodes: Episodes, known: Past) -> None:
        self._steps = steps
        self._episodes = episodes
        self._known = known
        self._errors = {known: episodes.errors}
        actions = standardised(flatten(steps.graph.action_space, steps.actions))
        folds = episode_folds(steps.firsts, 2, np.random.default_rng(0))
        self._contrasts = action_contrasts(self._inputs(known), actions, folds)
        self._errors[known] = min(episodes.errors, self._errors_of(known), key=np.mean)

    def has_room(self) -> bool:
        """Whether enough of the payments is unexplained for any past to gain."""
        return bool(self._errors[self._known].mean() > MIN_GAIN)

    def strengthen_the_present(self) -> bool:
        """Credit's models have had their chance, so there is no stronger one to ask."""
        return False

    def losses(self, past: Past) -> ndarray:
        """Each held-out episode's loss [E]."""
        if past not in self._errors:
            self._errors[past] = self._errors_of(past)
        return self._errors[past] / MIN_GAIN

    def _errors_of(self, past: Past) -> ndarray:
        """The squared errors [E] with that past's terms; the known one's if they are too many."""
        inputs = self._inputs(past)
        if inputs.shape[1] * self._contrasts.shape[1] > MAX_PRODUCTS:
            return self._errors[self._known]
        terms = products(inputs, self._contrasts)
        return self._episodes.errors_with(standardised(self._episodes.sums(terms)))

    def _inputs(self, past: Past) -> ndarray:
        every_row = np.arange(len(self._steps.slots))
        return standardised(self._steps.shown(past, every_row))

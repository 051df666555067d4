"""A log's episodes as another policy would have played them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.logs.methods.chooser import Chooser
from ecmem.logs.methods.episodes import MIN_EPISODES, Episodes
from ecmem.logs.methods.history import History

_MAX_STEPS = 4000  # that are replayed


class Path(NamedTuple):
    """Episodes as a policy plays them: its `inputs` [N, D + S], and its `actions` [N]."""

    inputs: ndarray
    actions: ndarray


class Replay:
    """Some of a log's episodes, played again with other actions and the same luck.

    An observation moves from the logged one as a linear model of the step before says it would.
    """

    def __init__(self, log: Episodes, history: History) -> None:
        self._history = history
        causes = np.column_stack([log.obs[:, history.watched], history.summary[log.actions]])
        causes = causes[~log.last]
        results = log.obs[log.times > 0][:, history.watched].astype(float)
        results -= results.mean(axis=0)
        self._slopes = np.linalg.lstsq(causes - causes.mean(axis=0), results, rcond=1e-8)[0]
        self._bounds = log.obs.min(axis=0), log.obs.max(axis=0)
        count = max(_MAX_STEPS * log.count // len(log), MIN_EPISODES)
        self.log = log.only(np.arange(log.count) % max(log.count // count, 1) == 0)

    def as_logged(self) -> Path:
        log = self.log
        return Path(np.column_stack([log.obs, self._history.along(log)]), log.actions)

    def __call__(self, chooser: Chooser) -> Path:
        log = self.log
        history = self._history
        obs = log.obs.astype(float)
        states = np.zeros((len(log), history.size))
        actions = log.actions.copy()
        for time, rows in enumerate(log.by_time):
            if time:
                last = rows - 1
                moved = (obs[last] - log.obs[last])[:, history.watched]
                changed = history.summary[actions[last]] - history.summary[log.actions[last]]
                obs[np.ix_(rows, history.watched)] += np.hstack([moved, changed]) @ self._slopes
                obs[rows] = np.round(np.clip(obs[rows], *self._bounds), 9)
                states[rows] = history.after(states[last], obs[last], actions[last])
            inputs = np.column_stack([obs[rows], states[rows]])
            actions[rows] = chooser(inputs, log.allowed[rows], seed=time)
        return Path(np.column_stack([obs, states]), actions)

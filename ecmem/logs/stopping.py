"""Early stopping for a network that learns from a log, so that it does not end overfitted.

Its policy is kept at 25, 50, 100, ... updates. Once it repeats the log's actions clearly more on
the episodes that it learnt from than on held-out ones, it has memorised them, and the run ends on
the kept policy that does best at the held-out states. No held-out reward is read, so an estimate
from those episodes stays honest.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from threadpoolctl import threadpool_limits

from ecmem.fitting.choice import choose, standard_error
from ecmem.learning.agent import Agent
from ecmem.logs import stored
from ecmem.logs.methods.episodes import MIN_EPISODES
from ecmem.logs.methods.learner import learn
from ecmem.logs.methods.levels import Levels
from ecmem.logs.stored import StoredLog
from ecmem.memory.episodic import EpisodicMemory

_FIRST_STEP = 25
_MEMORISED_ERRORS = 3.0
_TOLERANCE = 0.05  # of the most that could be gained: a later policy may trail by so much


class Kept(NamedTuple):
    """An agent's `acting_state` at a `step`, and its `actions` [N, A] at the held-out steps."""

    step: int
    state: dict[str, Any]
    actions: ndarray


class EarlyStopping:
    """Keeps an agent's earlier policies, and says which to end on.

    Args:
        agent: One that learns from its memory alone.
        held_out: Episodes that it does not learn from, at least `MIN_EPISODES` of them paid.
        imitates: Whether it is to copy the log's actions, and not to earn more.
    """

    def __init__(self, agent: Agent, held_out: EpisodicMemory, imitates: bool) -> None:
        self._agent = agent
        self._held_out = stored.read(held_out, MIN_EPISODES)
        self._imitates = imitates
        self.kept: list[Kept] = []

    def watch(self) -> None:
        """Be told of a step, and keep the policy if that is due."""
        doublings = self._agent.steps / _FIRST_STEP
        if doublings >= 1 and np.log2(doublings).is_integer():
            self.kept.append(self._now())

    def best(self) -> Kept:
        """The policy to end on: the present one, unless that is overfitted."""
        now = self._now()
        earlier = [each for each in reversed(self.kept) if each.step < now.step]
        if not earlier or not self._has_memorised(now):
            return now
        rivals = {str(each.step): each for each in [now, *earlier]}
        if self._imitates or self._effects is None:
            losses = {
                name: self._distances(self._held_out, x.actions) for name, x in rivals.items()
            }
            return rivals[choose(losses, standard_errors=0).winner]
        levels, effects = self._effects
        log = self._held_out.episodes
        regrets = effects.max(axis=1, keepdims=True) - effects

        def regret_of(actions: ndarray) -> ndarray:
            return log.totals(regrets[np.arange(len(log)), levels.nearest(actions)])

        losses = {name: regret_of(each.actions) for name, each in rivals.items()}
        tolerance = _TOLERANCE * regret_of(self._logged(self._held_out)).mean()
        return rivals[choose(losses, tolerance=tolerance).winner]

    @cached_property
    def _learnt_from(self) -> StoredLog:
        return stored.read(self._agent.memory, min_episodes=1, open_too=True)

    @cached_property
    def _effects(self) -> tuple[Levels, ndarray] | None:
        """Each level's effect [N, K] at the held-out steps, if the other episodes tell it."""
        log = self._learnt_from
        if not stored.is_tabular(self._agent.observation_space, self._agent.action_space):
            return None
        with threadpool_limits(1):
            learnt = learn(log.episodes, log.levels, np.random.default_rng(0), history=0)
        if not learnt.has_effects:
            return None
        obs = self._held_out.episodes.obs
        inputs = np.column_stack([obs, np.zeros((len(obs), learnt.history.size))])
        return log.levels, learnt.memoryless.effects(inputs)

    def _now(self) -> Kept:
        return Kept(self._agent.steps, self._agent.acting_state(), self._actions(self._held_out))

    def _has_memorised(self, now: Kept) -> bool:
        seen = self._distances(self._learnt_from, self._actions(self._learnt_from))
        unseen = self._distances(self._held_out, now.actions)
        error = np.hypot(standard_error(seen), standard_error(unseen))
        return bool(unseen.mean() - seen.mean() > _MEMORISED_ERRORS * error)

    def _actions(self, log: StoredLog) -> ndarray:
        actions = stored.actions_along(self._agent.acting_policy(), log)
        return stored.as_numbers(self._agent.action_space, actions)

    def _logged(self, log: StoredLog) -> ndarray:
        return stored.as_numbers(self._agent.action_space, log.steps["action"])

    def _distances(self, log: StoredLog, actions: ndarray) -> ndarray:
        """Each episode's mean distance [E] of those `actions` [N, A] from its own."""
        gaps = actions - self._logged(log)
        distances = np.linalg.norm(gaps, axis=1) if log.levels.continuous else gaps.any(axis=1)
        return log.episodes.totals(distances) / np.bincount(log.episodes.ids)

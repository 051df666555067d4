"""The sample of a memory's latest steps on which pasts are weighed."""

import copy

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.batches import rows_of
from ecmem.core.features import flatten
from ecmem.fitting.folds import episode_folds
from ecmem.history.past import Past, Tracker
from ecmem.history.regressions import standardised
from ecmem.memory.graph import Graph

_LATEST_STEPS = 16_000
_MAX_ROWS = 3000
_MIN_EPISODES = 8  # with fewer, slices of them are held out
_SLICE_STEPS = 50


class LatestSteps:
    """The T latest steps of a memory, oldest first.

    Attributes:
        slots: [T], as are `obs` and `actions`.
        previous: the row [T] of the step before each, or -1.
        firsts: the first row [T] of each one's trajectory.
    """

    def __init__(self, graph: Graph) -> None:
        store = graph.store
        self.graph = graph
        ids = np.arange(max(store.first_id, store.next_id - _LATEST_STEPS), store.next_id)
        self.slots = store.slots(ids)
        predecessors = store.columns["predecessor"][self.slots]
        previous = np.where(predecessors < 0, -1, store.ids(predecessors) - ids[0])
        self.previous = np.maximum(previous, -1)
        self.firsts = _first_rows(self.previous)
        self.obs = graph.read_obs(self.slots)
        self.actions = graph.read_actions(self.slots)

    @property
    def may_be_amounts(self) -> bool:
        """Whether the actions are categories that could be read as numbers instead."""
        space = self.graph.action_space
        return bool(isinstance(space, spaces.Discrete) and space.n > 2)

    def column(self, name: str) -> ndarray:
        """A stored column [T]."""
        return self.graph.store.columns[name][self.slots]

    def tracker(self, past: Past) -> Tracker:
        return Tracker(past, self.graph.observation_space, self.graph.action_space)

    def shown(self, past: Past, rows: ndarray) -> ndarray:
        """What a learner with that past sees [N, F] at those rows [N], with counts as numbers."""
        if past.lookup:
            past = past._replace(lookup=past.lookup._replace(levels=0))
        tracker = self.tracker(past)
        states = tracker.before(self.previous, self.obs, self.actions)
        return tracker.shown(states[rows], rows_of(self.obs, rows))


class Rows:
    """N rows that are drawn from the latest steps, with what is predicted of each.

    Attributes:
        groups: the episode [N] of each row, or its slice of one.
        has_episodes: whether there are episodes enough to hold whole ones out.
        actions: the flat actions [N, A], standardised.
        amounts: the actions as standardised numbers [N, K], where they can be read so.
        goes_on: whether each row's episode did not terminate there [N].
        changes: of the observation in those rows, standardised.
        rewards: [N, 1], standardised: the credit, where the memory has any.
        are_credit: whether it has.
    """

    def __init__(self, steps: LatestSteps) -> None:
        rng = np.random.default_rng(0)
        graph = steps.graph
        self._steps = steps
        self._rows = np.sort(rng.permutation(len(steps.slots))[:_MAX_ROWS])
        self.groups = steps.firsts[self._rows]
        self.has_episodes = len(np.unique(self.groups)) >= _MIN_EPISODES
        if not self.has_episodes:
            self.groups = self._rows // _SLICE_STEPS
        self.folds = episode_folds(self.groups, 2, rng)

        actions = rows_of(steps.actions, self._rows)
        self.actions = standardised(flatten(graph.action_space, actions))
        self.amounts = self.actions[:, :0]
        if steps.may_be_amounts:
            self.amounts = standardised(actions[:, None])
        elif isinstance(graph.action_space, spaces.Box):
            self.amounts = self.actions

        slots = steps.slots[self._rows]
        changes = flatten(graph.observation_space, graph.read_next_obs(slots), float)
        changes -= flatten(graph.observation_space, rows_of(steps.obs, self._rows), float)
        self.goes_on = ~graph.store.columns["terminated"][slots]
        self.changes = standardised(changes[self.goes_on])
        self.rewards = _standardised_rewards(graph.earned()[slots])
        self.are_credit = bool(graph.credit and graph.credit.finding.in_use)

    def as_paid(self) -> "Rows":
        """The same rows, of which only the rewards are predicted, as they were paid."""
        rows = copy.copy(self)
        rows.rewards = _standardised_rewards(self._steps.column("reward")[self._rows])
        rows.are_credit = False
        rows.changes = self.changes[:, :0]
        return rows

    def inputs(self, past: Past) -> ndarray:
        """What a learner with that past would be shown [N, F], standardised."""
        return standardised(self._steps.shown(past, self._rows))


def _standardised_rewards(rewards: ndarray) -> ndarray:
    """Rewards [N] as standard scores [N, 1], which are zeros if all are alike."""
    scores = standardised(rewards[:, None], limit=np.inf)
    return scores if scores.size else np.zeros((len(rewards), 1), np.float32)


def _first_rows(previous: ndarray) -> ndarray:
    """The first row [N] of each row's trajectory, from the row before each [N] or -1."""
    firsts = np.where(previous < 0, np.arange(len(previous)), previous)
    for _ in range(len(previous).bit_length()):  # pointer jumping
        firsts = firsts[firsts]
    return firsts

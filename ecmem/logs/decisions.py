"""Deciding today's cases, with the probabilities that next month's log needs."""

import zlib
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from ecmem.core.actions import ActionScale, Choices
from ecmem.core.errors import DataWarning, number_within, warn
from ecmem.logs.policy import LogPolicy
from ecmem.memory.episodic import EpisodicMemory
from ecmem.policy.base import Policy
from ecmem.policy.distributions import Deterministic, EpsilonGreedy, Noisy, softmax
from ecmem.tables.actions import Amounts
from ecmem.tables.cases import Cases
from ecmem.tables.schema import Schema

if TYPE_CHECKING:
    from pandas import DataFrame


def decide(
    policy: Policy,
    memory: EpisodicMemory,
    schema: Schema,
    cases: Cases,
    explore: float,
    seed: int,
) -> "DataFrame":
    """The rows that await an action, with `action` and `action_prob`.

    Args:
        policy: Is given each episode's earlier rows as its history.
        memory: The run's own, for the actions that its log took.
        schema: That by which the cases were read.
        cases: The table's rows.
        explore: The chance of a random choice, or the deviation of an amount in its range.
        seed: With the table's contents, it decides the draws. So another day's differ.
    """
    explore = number_within("explore", explore, 0, 1)
    for note in cases.notes:
        warn(note, DataWarning)
    rng = np.random.default_rng([seed, zlib.crc32(cases.obs.tobytes())])
    actions, probs = _actions(policy, _Explorer(policy, memory, explore, rng), cases)

    awaiting = np.flatnonzero(cases.awaits)
    awaiting = awaiting[np.argsort(cases.rows[awaiting])]
    decided = cases.frame.iloc[cases.rows[awaiting]].copy()
    assert schema.actions
    labels = schema.actions.decode(actions[awaiting])
    if isinstance(schema.actions, Amounts):
        labels = labels.reshape(len(awaiting), int(np.prod(schema.actions.shape)))
        if len(schema.actions.columns) > 1:
            decided[list(schema.actions.columns)] = labels
        labels = labels[:, 0] if labels.shape[1] == 1 else labels.tolist()
    return decided.assign(action=labels, action_prob=probs[awaiting])


def _actions(policy: Policy, explorer: "_Explorer", cases: Cases) -> tuple[ndarray, ndarray]:
    """Each row's action [N, ...], given or chosen, and the probability [N] of a chosen one."""
    episodes = np.cumsum(cases.first) - 1
    times = np.arange(len(episodes)) - np.flatnonzero(cases.first)[episodes]
    states = policy.initial_state(episodes[-1] + 1)
    actions = cases.action.copy()
    probs = np.ones(len(actions))
    if states is None:
        times = np.zeros_like(times)
    for time in range(times.max() + 1):
        rows = np.flatnonzero(times == time)
        waiting = rows[cases.awaits[rows]]
        if len(waiting):
            state = None if states is None else states[episodes[waiting]]
            mask = None if cases.mask is None else cases.mask[waiting]
            chosen, probs[waiting] = explorer(cases.obs[waiting], state, mask)
            actions[waiting] = chosen.reshape(actions[waiting].shape)
        if states is not None:
            taken = policy.codec.encode(actions[rows])
            own = episodes[rows]
            states[own] = policy.next_state(states[own], cases.obs[rows], taken)
    return actions, probs


class _Explorer:
    """Draws around a policy's greedy action, and never an action that the log did not take."""

    def __init__(
        self, policy: Policy, memory: EpisodicMemory, rate: float, rng: np.random.Generator
    ) -> None:
        self._policy = policy
        self._space = memory.action_space
        self._logged = memory.graph.store.live("action")
        self._rate = rate
        self._rng = rng

    def __call__(
        self, obs: ndarray, state: ndarray | None, mask: ndarray | None
    ) -> tuple[ndarray, ndarray]:
        """The actions [N, ...], and their probabilities or densities [N]."""
        policy = self._policy
        if isinstance(policy, LogPolicy) and policy.learnt.chooser.draws:
            return self._as_logged(policy, obs, state, mask)
        if isinstance(policy, LogPolicy) and isinstance(policy.codec, Choices):
            own = policy.distribution(obs, state, mask, None)
            return self._among(own.allowed, greedy=own.mode())
        greedy = policy(obs, state, mask).action
        if not self._rate:
            return greedy, np.ones(len(greedy))
        if greedy.dtype.kind == "f":
            scale = ActionScale(self._space)
            noisy = Noisy(Deterministic(scale.encode(greedy)), 2 * self._rate, scale)
            drawn = noisy.sample(self._rng)
            return scale.decode(drawn), noisy.prob(drawn)
        choices = Choices(self._space)
        indices = choices.encode(greedy)
        options = np.isin(np.arange(choices.size), choices.encode(self._logged))
        options = options | (np.arange(choices.size) == indices[:, None])
        return self._among(options & choices.allowed(len(greedy), mask), indices)

    def _among(self, options: ndarray, greedy: ndarray) -> tuple[ndarray, ndarray]:
        """Likewise, from the indices of the `greedy` choices [N], and the `options` [N, K]."""
        is_greedy = np.arange(options.shape[1]) == greedy[:, None]
        distribution = EpsilonGreedy(is_greedy.astype(float), options, self._rate)
        drawn = distribution.sample(self._rng)
        return Choices(self._space).decode(drawn), distribution.prob(drawn)

    def _as_logged(
        self, policy: LogPolicy, obs: ndarray, state: ndarray | None, mask: ndarray | None
    ) -> tuple[ndarray, ndarray]:
        """Likewise, for a policy that draws its actions as the log did."""
        options = policy.distribution(obs, state, mask, self._rng).allowed
        logits = policy.learnt.chooser.effects(policy.inputs(obs, state))
        own = softmax(np.where(options, logits, -np.inf))
        even = options / options.sum(axis=1, keepdims=True)
        chances = (1 - self._rate) * own + self._rate * even
        drawn = self._rng.multinomial(1, chances).argmax(axis=1)
        probs = chances[np.arange(len(drawn)), drawn]
        if policy.learnt.levels.continuous:  # a later log would take a level's chance for a density
            probs = np.full(len(drawn), np.nan)
        return policy.codec.decode(drawn), probs

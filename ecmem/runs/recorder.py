"""Keeping what a policy does."""

from typing import Any

import numpy as np

from ecmem.core.errors import InputWarning, warn
from ecmem.envs import state as env_state
from ecmem.envs.sources import Source
from ecmem.formats.source import NORMALISED
from ecmem.learning.agent import Agent
from ecmem.memory.copying import join_memories
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.storage.payments import Ledger
from ecmem.runs.evaluator import cut_remark
from ecmem.runs.player import Player

_BLOCK_STEPS = 65_536


def record(
    agent: Agent,
    source: Source,
    statistics: env_state.State,
    limits: tuple[float, float, int],
    explore: bool,
    seed: int,
) -> EpisodicMemory:
    """A new memory of the agent's steps, with their mean return in its metadata.

    Args:
        statistics: the state that the environment's wrappers are held at.
        limits: the most episodes, the most steps, and the most steps of one episode.
        explore: whether to act as in training, and not greedily.
        seed: episode i has the seed `seed + i`.
    """
    max_episodes, max_steps, max_length = limits
    recording = _Recording(agent, source, explore, capacity=int(min(max_steps, _BLOCK_STEPS)))
    counted: list[int] = []  # the episodes, by their numbers in the source's account
    training_rng = agent.rng
    agent.rng = np.random.default_rng(seed)
    try:
        with env_state.held_at(source.env, statistics):
            while len(counted) < max_episodes and len(recording.memory) < max_steps:
                allowed_steps = int(min(max_length, max_steps - len(recording.memory)))
                ended = recording.play(seed + len(counted), allowed_steps)
                too_long = not ended and allowed_steps == max_length
                if too_long:
                    warn(cut_remark(max_length), InputWarning)
                if ended or too_long or not counted:
                    counted.append(source.accounts[0].episode)
    finally:
        agent.rng = training_rng

    memory = join_memories([recording.memory])
    returns = np.array([source.return_of(0, episode) for episode in counted])
    whole = returns[~np.isnan(returns)]  # the others await a payment
    if len(whole):
        memory.metadata["mean_return"] = float(whole.mean())
    memory.metadata |= normalisation_of(statistics)
    return memory


class _Recording:
    """Plays episodes into a memory, which doubles its capacity whenever it is full."""

    def __init__(self, agent: Agent, source: Source, explore: bool, capacity: int) -> None:
        self._source = source
        self._player = Player(agent, explore)
        self._ledger = Ledger()
        self.memory = EpisodicMemory(
            capacity,
            agent.observation_space,
            agent.action_space,
            gamma=agent.config.gamma,
            frame_stack=agent.memory.frame_stack,
        )

    def play(self, seed: int, max_length: int) -> bool:
        """Play one episode, and return whether the environment ended it within `max_length`."""
        self._player.start(self._source, seed)
        for length in range(1, max_length + 1):
            step = self._player.step(self._source)[0]
            if len(self.memory) == self.memory.capacity:
                self.memory = join_memories([self.memory], 2 * len(self.memory))
            step_id = self.memory.add(
                step.obs,
                step.action,
                step.reward,
                step.next_obs,
                step.terminated,
                step.truncated or length == max_length,
                pending=step.pending,
                **step.masks(),
            )
            self._ledger.enter(0, step_id, step.pay, self.memory.pay)
            if step.episode:
                return True
        return False


def normalisation_of(statistics: env_state.State) -> dict[str, Any]:
    """The metadata that tells that steps were taken under NormalizeObservation, if they were."""
    as_lists = [
        {name: np.asarray(value).tolist() for name, value in moments.items()}
        for moments in env_state.observation_moments(statistics)
    ]
    return {NORMALISED: as_lists} if as_lists else {}

"""Running a policy on fixed seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from ecmem.core.batches import Batch
from ecmem.core.fields import SpaceFields
from ecmem.credit.steps import Inputs
from ecmem.envs import state as env_state
from ecmem.envs.members import SETTLED_RETURN, Episode
from ecmem.envs.sources import PAYMENT_DELAYS, Source, Transition
from ecmem.history.stored import PREVIOUS
from ecmem.learning.agent import Agent
from ecmem.memory.redistribution.slices import flat
from ecmem.returns.rules import Steps, discounted_returns
from ecmem.runs.config import RunConfig
from ecmem.runs.player import Player
from ecmem.runs.progress import find_column, is_success

_VALUE_METRICS = "true_value", "value_bias", "value_error"
_MAX_STEPS = 10_000  # of an episode, in an environment with no time limit

# Evaluation plays on for late payments, until it has passed both of these.
_MAX_EXTRA_EPISODES = 100
_MAX_EXTRA_STEPS = 10_000  # or twice the longest delay in training, if that is more


class _Played(NamedTuple):
    """An evaluation episode."""

    stream: int
    number: int  # in the stream's account
    first_step: int  # among all of the stream's
    steps: list[Transition]
    figures: Episode


class _Evaluation:
    """Plays episodes, and keeps each stream's rewards so that late payments reach their steps."""

    def __init__(self, agent: Agent, source: Source, config: RunConfig) -> None:
        self._agent = agent
        self._player = Player(agent)
        self._source = source
        self._seed = config.eval_seed
        self._limit = step_limit(source, config)
        self._rewards: list[list[float]] = [[] for _ in range(source.width)]
        self._episodes_begun = 0

    def play_round(self) -> list[_Played]:
        """The first episode of each stream after a reset. Later ones would favour short ones."""
        source = self._source
        self._player.start(source, self._seed + self._episodes_begun)
        self._episodes_begun += source.width
        played = [
            _Played(stream, account.episode, account.steps, steps=[], figures={})
            for stream, account in enumerate(source.accounts)
        ]
        for _ in range(self._limit):
            for step in self._player.step(source):
                self._note_reward(step)
                episode = played[step.stream]
                if not episode.figures:
                    episode.steps.append(step)
                    episode.figures.update(step.episode or {})
            if all(episode.figures for episode in played):
                break
        for episode in played:
            if not episode.figures:
                episode.figures.update(source.episode(episode.stream), cut=1.0)
        return played

    def await_payments(self, episodes: list[_Played], max_steps: int) -> None:
        """Play on until their returns are whole, or for 100 episodes and `max_steps` a stream."""
        last_episode = self._episodes_begun + _MAX_EXTRA_EPISODES
        last_step = min(map(len, self._rewards)) + max_steps
        while not all(map(self._is_whole, episodes)):
            if self._episodes_begun >= last_episode and min(map(len, self._rewards)) >= last_step:
                return
            self.play_round()

    def figures_of(self, episode: _Played) -> Episode:
        figures = {name: x for name, x in episode.figures.items() if name != SETTLED_RETURN}
        figures["return"] = self._source.return_of(episode.stream, episode.number)
        if not self._is_whole(episode):
            return figures | {"unpaid": 1.0}
        rewards = self._rewards[episode.stream][episode.first_step :][: len(episode.steps)]
        return figures | _value_metrics(self._agent, episode.steps, np.array(rewards, float))

    def _is_whole(self, episode: _Played) -> bool:
        return self._source.accounts[episode.stream].is_whole(episode.number)

    def _note_reward(self, step: Transition) -> None:
        rewards = self._rewards[step.stream]
        rewards.append(step.reward)
        for steps_ago, amount in step.pay:
            if steps_ago < len(rewards):
                rewards[-1 - steps_ago] += amount


def evaluate(
    agent: Agent, source: Source, statistics: env_state.State, config: RunConfig, count: int
) -> list[Episode]:
    """`count` episodes without exploration, seen through wrappers held at `statistics`.

    An episode that a late payment never reached has the return NaN.
    """
    max_delay, wait = statistics.get(PAYMENT_DELAYS, (0, 0))
    source.open_accounts(wait)
    evaluation = _Evaluation(agent, source, config)
    played: list[_Played] = []
    with env_state.held_at(source.env, carried_over(statistics, source, config)):
        while len(played) < count:
            played += evaluation.play_round()
        evaluation.await_payments(played[:count], max(_MAX_EXTRA_STEPS, 2 * max_delay))
    return completed([evaluation.figures_of(episode) for episode in played[:count]])


def carried_over(statistics: env_state.State, source: Source, config: RunConfig) -> env_state.State:
    """What the evaluation environment takes of the training one's state."""
    differs = config.eval_env or config.eval_env_kwargs
    return env_state.transferable(source.env, statistics) if differs else statistics


def completed(episodes: Sequence[Episode]) -> list[Episode]:
    """The episodes, with 0 for each flag (success, cut, unpaid) that only others have."""
    names = [name for episode in episodes for name in episode]
    flags = {name: 0.0 for name in names if name in ("cut", "unpaid") or is_success(name)}
    return [flags | episode for episode in episodes]


def remarks_on(episodes: list[Episode]) -> list[str]:
    """What a reader of those episodes' returns must know."""
    remarks = []
    cut_lengths = [episode["length"] for episode in episodes if episode.get("cut")]
    if cut_lengths:
        remarks.append(cut_remark(int(cut_lengths[0])))
    if any(episode.get("unpaid") for episode in episodes):
        remarks.append("some pending rewards never came in evaluation, so its return is unknown")
    paid = [episode["return"] for episode in episodes if not episode.get("unpaid")]
    if not np.isfinite(paid).all():
        remarks.append("the environment paid a NaN or infinite reward in evaluation")
    return remarks


def cut_remark(steps: int) -> str:
    return (
        f"episodes are cut off at {steps:,} steps, before the environment ends them; "
        "eval_max_steps sets that limit"
    )


def step_limit(source: Source, config: RunConfig) -> int:
    """The step at which an evaluation episode is cut off."""
    return config.eval_max_steps or env_state.longest_episode(source.env) or _MAX_STEPS


def needs_critic(metric: str) -> bool:
    """Whether that name stands for a figure that an episode has only if its agent has a critic."""
    return find_column(metric, [f"eval_{name}" for name in _VALUE_METRICS]) is not None


def _value_metrics(agent: Agent, steps: list[Transition], paid: np.ndarray) -> Episode:
    """The critic's values beside the discounted returns that followed.

    Those are of the credit, where the critic learns from that.
    Where the episode was cut off, only its first half counts, and the critic's last value stands
    in for what was never seen.
    """
    if not agent.learns_rewards or not np.isfinite(paid).all():
        return {}
    batch = {
        "obs": _column(steps, "obs", agent.observation_space),
        "action": _column(steps, "action", agent.action_space),
    }
    if agent.acting_policy().initial_state(1) is not None:
        batch[PREVIOUS] = np.arange(len(steps)) - 1
    values = agent.values(batch)
    if values is None:
        return {}
    rewards = _as_learnt(agent, steps, batch, paid)
    if rewards is None:
        return {}
    count = len(steps)
    if not steps[-1].terminated:
        count = math.ceil(count / 2)
        rewards[-1] = values[-1]
    successors = np.r_[1 : len(steps), -1].astype(np.int32)
    chain = Steps(rewards, np.zeros(len(steps), bool), successors)
    returns = discounted_returns(chain, agent.config.gamma)
    errors = values[:count] - returns[:count]
    return {
        "true_value": float(returns[:count].mean()),
        "value_bias": float(errors.mean()),
        "value_error": float(np.abs(errors).mean()),
    }


def _as_learnt(
    agent: Agent, steps: list[Transition], batch: Batch, paid: np.ndarray
) -> np.ndarray | None:
    """The rewards [T] that the critic would have been given for those steps, if that is known."""
    graph = agent.memory.graph
    if not graph.has_credit_in_use():
        return paid
    space = agent.observation_space
    inputs = Inputs(
        obs=flat(space, batch["obs"]),
        action=flat(agent.action_space, batch["action"]),
        next_obs=flat(space, _column(steps, "next_obs", space)),
    )
    return graph.credited().of_unstored(inputs, paid, steps[-1].terminated)


def _column(steps: list[Transition], name: str, space: spaces.Space) -> np.ndarray | Batch:
    fields = SpaceFields(name, space)
    return fields.nest(fields.flatten([getattr(step, name) for step in steps], len(steps)))

"""Running a policy on fixed seeds."""

from collections.abc import Sequence

import numpy as np

from ecmem.core.fields import SpaceFields
from ecmem.envs import state as env_state
from ecmem.learning.agent import Agent
from ecmem.returns.rules import Estimates, Rule, Steps
from ecmem.runs.config import RunConfig
from ecmem.runs.progress import is_success
from ecmem.runs.sources import Episode, Source, Transition

_MOST_STEPS = 10_000  # of an episode, in an environment with no time limit


def evaluate(
    agent: Agent, source: Source, statistics: env_state.State, config: RunConfig, count: int
) -> list[Episode]:
    """`count` episodes without exploration, seen through wrappers held at `statistics`."""
    limit = step_limit(source, config)
    episodes: list[Episode] = []
    with env_state.held_at(source.env, carried_over(statistics, source, config)):
        while len(episodes) < count:
            source.start(config.eval_seed + len(episodes))
            for stream, steps in enumerate(_first_episodes(agent, source, limit)):
                figures = steps[-1].episode or source.episode(stream) | {"cut": 1.0}
                episodes.append(figures | _value_metrics(agent, steps))
    return completed(episodes[:count])


def carried_over(statistics: env_state.State, source: Source, config: RunConfig) -> env_state.State:
    """What the evaluation environment takes of the training one's state."""
    differs = config.eval_env or config.eval_env_kwargs
    return env_state.transferable(source.env, statistics) if differs else statistics


def completed(episodes: Sequence[Episode]) -> list[Episode]:
    """An episode that does not say that it succeeded, or was cut, did not."""
    flags = {name: 0.0 for x in episodes for name in x if name == "cut" or is_success(name)}
    return [flags | episode for episode in episodes]


def remarks_on(episodes: list[Episode]) -> list[str]:
    """What a reader of those episodes' returns must know."""
    remarks = []
    if cut := [episode["length"] for episode in episodes if episode.get("cut")]:
        remarks.append(cut_remark(int(cut[0])))
    if not all(np.isfinite(episode["return"]) for episode in episodes):
        remarks.append("the environment paid a NaN or infinite reward in evaluation")
    return remarks


def cut_remark(steps: int) -> str:
    return (
        f"episodes are cut off at {steps:,} steps, before the environment ends them; "
        "eval_max_steps sets that limit"
    )


def step_limit(source: Source, config: RunConfig) -> int:
    return config.eval_max_steps or env_state.longest_episode(source.env) or _MOST_STEPS


def _first_episodes(agent: Agent, source: Source, limit: int) -> list[list[Transition]]:
    """One for each stream: more would favour short ones."""
    streams: list[list[Transition]] = [[] for _ in range(source.width)]
    for _ in range(limit):
        for step in source.step(lambda obs: agent.act(obs, deterministic=True)):
            steps = streams[step.stream]
            if not (steps and steps[-1].episode):
                steps.append(step)
        if all(steps[-1].episode for steps in streams):
            break
    return streams


def _value_metrics(agent: Agent, steps: list[Transition]) -> Episode:
    """The critic's values beside the discounted returns that followed.

    Where the episode was cut off, only its first half counts, and the critic's last value stands
    in for what was never seen.
    """
    if not agent.learns_rewards or not np.isfinite([step.reward for step in steps]).all():
        return {}
    batch = {}
    for name, space in (("obs", agent.observation_space), ("action", agent.action_space)):
        fields = SpaceFields(name, space)
        batch[name] = fields.nest(fields.flatten([getattr(s, name) for s in steps], len(steps)))
    if (values := agent.values(batch)) is None:
        return {}
    count, rewards = len(steps), np.array([step.reward for step in steps], float)
    if not steps[-1].terminated:
        count, rewards[-1] = (count + 1) // 2, values[-1]
    chain = Steps(rewards, np.zeros(len(steps), bool), np.r_[1 : len(steps), -1].astype(np.int32))
    returns = Rule("blend", blend=1).targets(chain, Estimates(0 * rewards), agent.config.gamma)
    errors = values[:count] - returns[:count]
    return {
        "true_value": float(returns[:count].mean()),
        "value_bias": float(errors.mean()),
        "value_error": float(np.abs(errors).mean()),
    }

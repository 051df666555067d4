"""Running a policy on fixed seeds."""

from ecmem.agents.agent import Agent
from ecmem.envs import state as env_state
from ecmem.envs.making import time_limit
from ecmem.training.config import RunConfig
from ecmem.training.sources import Episode, Source

_MOST_STEPS = 10_000  # of an episode, in an environment with no time limit


def evaluate(
    agent: Agent, source: Source, statistics: env_state.State, config: RunConfig, count: int
) -> list[Episode]:
    """`count` episodes without exploration, seen through wrappers held at `statistics`."""
    limit = config.eval_max_steps or time_limit(source.env) or _MOST_STEPS
    episodes: list[Episode] = []
    with env_state.held_at(source.env, statistics):
        while len(episodes) < count:
            source.start(config.eval_seed + len(episodes))
            # Only each stream's first episode counts: more would favour short ones.
            firsts: dict[int, Episode] = {}
            for _ in range(limit):
                for step in source.step(lambda obs: agent.act(obs, deterministic=True)):
                    if step.episode:
                        firsts.setdefault(step.stream, step.episode)
                if len(firsts) == source.width:
                    break
            episodes += [firsts.get(i) or source.episode(i, {}) for i in range(source.width)]
    return episodes[:count]

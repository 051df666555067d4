"""From settings to an agent with its data, and to the loop that will train it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ecmem.agents.agent import Agent
from ecmem.agents.table import check_settings, make_agent, resolve
from ecmem.envs.making import EnvRecipe
from ecmem.errors import InputError
from ecmem.imports import locate
from ecmem.training.collector import Collector
from ecmem.training.config import RunConfig
from ecmem.training.data import load_data
from ecmem.training.loop import Loop, Watchers
from ecmem.training.run import Run
from ecmem.training.sources import Source, source_of


def new_run(config: RunConfig, settings: Mapping[str, Any], env: Any, source: Source) -> Run:
    both = source.observation_space, source.action_space
    data = load_data(config, *both) if config.data else None
    kind, defaults = resolve(config.agent, settings, source.action_space)
    if kind.needs_data and not data:
        raise InputError(f"{config.agent} learns from stored steps; give it some with --data")
    if data and data.mean_return is None and kind.needs_rewards:
        raise InputError(
            f"{config.agent} learns from rewards, and the data holds none; use bc, gail or sqil"
        )
    if data and "memory_size" not in {**defaults, **settings}:
        room = kind.Config.memory_size
        settings = {**settings, "memory_size": room + len(data.memory) * (len(data.memory) > room)}
    run = Run(agent_for(config, settings, *both), config, env, None)
    prepare(run, source)
    if data:
        run._data_return = data.mean_return
        run.agent.take_data(data.memory)
    return run


def agent_for(config: RunConfig, settings: Mapping[str, Any], *spaces: Any) -> Agent:
    kind, _ = resolve(config.agent, settings, spaces[1])
    check_settings(config.agent, kind, settings, tuple(RunConfig.names()))
    own = {name: value for name, value in settings.items() if name not in RunConfig.names()}
    if config.frame_stack > 1:
        own["frame_stack"] = config.frame_stack
    return make_agent(config.agent, *spaces, seed=config.seed, **own)


def prepare(run: Run, source: Source) -> None:
    """Refuse a run that could not go on, before anything is written."""
    agent, config = run.agent, run._config
    if config.workers is None:
        config = run._config = replace(config, workers=agent.default_workers)
    if config.workers and (agent.offline or not agent.takes_workers):
        raise InputError(
            f"{config.agent} cannot learn from workers' steps; use an off-policy agent, or impala"
        )
    if config.workers and agent._shard_count and agent.config.memory_dir:
        raise InputError("shards keep their steps in RAM; leave memory_dir out, or set workers=0")
    if config.address and not config.workers:
        raise InputError("address says where workers run; give their number too")
    if config.workers:
        locate("ecmem.distributed.cluster:require_cluster", "part")(config.address)
    if agent.offline and config.steps is None and config.minutes is None:
        raise InputError(f"{config.agent} plays no episodes; limit it by steps or minutes")
    agent.attach(source.env)


def loop_for(
    run: Run, recipe: EnvRecipe, collector: Collector, watchers: Watchers, render: bool
) -> Loop:
    if run._config.workers:
        if render:
            raise InputError("workers cannot render; use `ecmem evaluate --render` on the run")
        # By name, as agents are, since that package stands on this one.
        return locate("ecmem.distributed.loop:RemoteLoop", "part")(run, collector, None, watchers)
    borrows = not run._config.eval_episodes or (render and run.agent.offline)
    spare = None if borrows else recipe.make_another()
    return Loop(run, collector, None if spare is None else source_of(spare), watchers)

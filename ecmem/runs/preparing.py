"""From settings to an agent with its data, and to the loop that will train it."""

import copy
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any

from gymnasium.spaces import flatdim

from ecmem.agents.table import check_settings, make_agent, resolve
from ecmem.distributed.cluster import require_cluster
from ecmem.distributed.loop import RemoteLoop
from ecmem.envs.making import EnvRecipe
from ecmem.envs.state import restore
from ecmem.errors import InputError
from ecmem.learners.agent import Agent
from ecmem.runs.data import load_data
from ecmem.settings import UNSAVED
from ecmem.spaces.descriptions import shapes_of
from ecmem.training import checkpoint
from ecmem.training.collector import Collector
from ecmem.training.config import RunConfig
from ecmem.training.folder import RunFolder
from ecmem.training.loop import Loop, Watchers
from ecmem.training.run import Run, policy_state, require_spaces, spaces_of
from ecmem.training.sources import Source, source_of


def new_run(
    config: RunConfig, settings: Mapping[str, Any], env: Any, collector: Collector, init: Any = None
) -> Run:
    source = collector.sources[0]
    both = source.observation_space, source.action_space
    data = load_data(config, *both) if config.data else None
    kind, defaults = resolve(config.agent, settings, source.action_space)
    if kind.needs_data and not data:
        raise InputError(f"{config.agent} learns from stored steps; give it some with --data")
    if data and data.mean_return is None and kind.needs_rewards:
        raise InputError(
            f"{config.agent} learns from rewards, and the data holds none; use bc, gail or sqil"
        )
    if data and "memory_size" not in settings:
        room = defaults.get("memory_size", kind.setting_classes()[0].memory_size)
        settings = {**settings, "memory_size": room + len(data.memory) * (len(data.memory) > room)}
    run = Run(agent_for(config, settings, *both), config, env, None)
    prepare(run, source)
    if init or config.init:
        warm_start(run, init or config.init, collector)
    if data:
        run.data_return = data.mean_return
        run.agent.take_data(data.memory)
    run.agent.check()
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
    agent, config = run.agent, run.options
    for name, value in agent.settings.items():
        if UNSAVED in repr(value):
            raise InputError(f"{name} could not be saved; in Python, pass it again as {name}=")
    if config.workers is None:
        config = run.options = replace(config, workers=agent.default_workers)
    if config.workers and (agent.offline or not agent.takes_workers):
        raise InputError(
            f"{config.agent} cannot learn from workers' steps; use an off-policy agent, or impala"
        )
    for name in ("relabel", "novelty"):
        if config.workers and agent.shard_count and agent.settings.get(name):
            raise InputError(
                f"{name} needs the memory in one process; use the base agent with workers"
            )
    if config.address and not config.workers:
        raise InputError("address says where workers run; give their number too")
    if config.workers:
        require_cluster(config.address)
    if agent.offline and config.steps is None and config.minutes is None:
        raise InputError(f"{config.agent} plays no episodes; limit it by steps or minutes")
    agent.attach(source.env)


def warm_start(run: Run, earlier: Any, collector: Collector) -> None:
    """From a `Run`, or a run folder's last checkpoint."""
    if isinstance(earlier, Run):
        state = policy_state(earlier)
    else:
        (folder := RunFolder(earlier)).require_run()
        state = checkpoint.read(checkpoint.latest_state(folder))
    agent = run.agent
    try:
        for found, wanted in zip(
            spaces_of(state), (agent.observation_space, agent.action_space), strict=True
        ):
            if shapes_of(found) != shapes_of(wanted) or flatdim(found) != flatdim(wanted):
                raise InputError(f"it was trained on {found}, and this run has {wanted}")
        agent.warm_start(copy.deepcopy(state["agent"]))
    except (InputError, KeyError) as error:
        cause = error if isinstance(error, InputError) else "its agent is of another kind"
        raise InputError(f"cannot start from {earlier}: {cause}") from None
    for source in collector.sources:
        restore(source.env, state["statistics"])


def loop_for(
    run: Run,
    recipe: EnvRecipe,
    collector: Collector,
    watchers: Watchers,
    render: bool,
    stack: ExitStack,
) -> Loop:
    """`stack` closes any environment that is made for evaluation."""
    config, spare = run.options, None
    if config.eval_env or config.eval_env_kwargs:
        own = stack.enter_context(closing(run.evaluation_recipe()))
        spare = own.make()
        try:
            require_spaces(source_of(spare), run.agent)
        except InputError as error:
            raise InputError(f"eval_env: {error}") from None
    if config.workers and render:
        raise InputError("workers cannot render; use `ecmem evaluate --render` on the run")
    borrows = config.workers or not config.eval_episodes or (render and run.agent.offline)
    if spare is None and not borrows:
        spare = recipe.make_another()
    judge = None if spare is None else source_of(spare)
    return (RemoteLoop if config.workers else Loop)(run, collector, judge, watchers)

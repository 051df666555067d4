"""Going on with a run under other settings than its checkpoint was made with."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ecmem.core.errors import InputError, InputWarning, hint, warn
from ecmem.core.settings import UNSAVED
from ecmem.envs.sources import abandoned
from ecmem.envs.state import transferable
from ecmem.learning.agent import Agent
from ecmem.memory.copying import join_memories
from ecmem.memory.episodic import EpisodicMemory
from ecmem.runs.collector import Collector
from ecmem.runs.config import INCIDENTAL, LIMITS, RunConfig
from ecmem.runs.folder import RunFolder
from ecmem.runs.run import Run

# What `resume` and `load_run` take.
CHANGEABLE = (
    *INCIDENTAL,
    "env_kwargs",
    "wrappers",
    "expert",
    "reward_function",
    "eval_env",
    "eval_env_kwargs",
)

# Scores from before a change of one of these cannot be compared with those after it.
_TASK_SETTINGS = ("env_kwargs", "wrappers", "expert", "eval_env", "eval_env_kwargs")

# These have done their work by the first checkpoint, or have shaped what it holds.
_FIXED = (
    "agent",
    "base",
    "seed",
    "num_envs",
    "frame_stack",
    "data",
    "label_data",
    "columns",
    "ends",
    "episode_length",
    "held_out",
    "action_costs",
    "temperature",
    "init",
)


def changed(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings with those changes.

    A limit replaces all of the old ones, and `env_kwargs` are added to those there were.
    """
    settings = dict(stored)
    if changes.keys() & LIMITS:
        settings.update(dict.fromkeys(LIMITS))
    settings.update(changes)
    settings["env_kwargs"] = RunConfig.pick(stored).env_kwargs | RunConfig.pick(changes).env_kwargs
    return settings


def require_changeable(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
    """Refuse a change to what the run learns. Whatever could not be saved can be passed again."""
    unsaved = [name for name, value in stored.items() if UNSAVED in repr(value) and name != "data"]
    refused = [name for name in changes if name not in (*CHANGEABLE, *unsaved)]
    if refused:
        name = refused[0]
        raise InputError(f"{name!r} cannot be changed in an existing run; {hint(name, CHANGEABLE)}")


def require_forkable(source: RunFolder, fork: RunFolder, changes: Mapping[str, Any]) -> None:
    if fork.path.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"a fork leaves {source.path} untouched; choose a folder outside it")
    stored = source.read_config()
    fixed = {*_FIXED, "env"} - {"seed"}
    for name, value in changes.items():
        if name in fixed and value != stored.get(name):
            raise InputError(f"a fork cannot change {name}; start a new run with init=")


def adopt(
    run: Run, state: dict[str, Any], collector: Collector, reseeded: bool, announce: bool
) -> None:
    """Apply whatever differs from the settings of the checkpoint, or refuse it.

    Args:
        state: the checkpoint's. What it holds of the environments is cut to what still applies.
        reseeded: whether the caller gave a seed, as a fork may.
        announce: whether to warn of changed settings, which then come from an edited config.json.
    """
    config = run.config
    before = dict(state["config"])
    saved_sources = len(state["collector"]["sources"])
    if saved_sources != len(collector.sources):
        before["num_envs"] = saved_sources
    if reseeded and before.pop("seed", None) != config["seed"]:
        generators = np.random.default_rng([config["seed"], run.agent.steps]).spawn(2)
        run.agent.rng, run.memory.graph.rng = generators

    edits = _edits_to_learning(before, config)
    _adopt_task(run, before, state, collector)
    if edits:
        run.agent.adopt_settings()
    edits.pop("offline_steps", None)  # which `online=True` sets
    if edits and announce:
        listed = ", ".join(f"{name}={value}" for name, value in edits.items())
        text = f"config.json was edited; {listed} will hold from step {run.agent.steps:,} on"
        warn(text, InputWarning)


def _edits_to_learning(before: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, Any]:
    """The new value of each changed setting that bears on learning."""
    edits = {}
    for name, old in before.items():
        new = config.get(name)
        if name in CHANGEABLE or new == old:
            continue
        if name in _FIXED:
            raise InputError(
                f"{name} was {old} at the checkpoint, and cannot become {new}; "
                "put it back, or start a new run"
            )
        edits[name] = new
    return edits


def _adopt_task(
    run: Run, before: Mapping[str, Any], state: dict[str, Any], collector: Collector
) -> None:
    """On a changed task, forget the best score, and any state that belongs to the old task."""
    config = run.config
    differing = [name for name in _TASK_SETTINGS if name in before and before[name] != config[name]]
    if differing:
        run.compared_from = len(run.progress)
    if "env_kwargs" in differing or "wrappers" in differing:
        env = collector.sources[0].env
        same_wrappers = "wrappers" not in differing
        state["collector"]["sources"] = [
            abandoned(source, transferable(env, source["wrappers"], same_wrappers))
            for source in state["collector"]["sources"]
        ]
        run.statistics = transferable(env, run.statistics, same_wrappers)


def hand_over(agent: Agent, memory: EpisodicMemory) -> None:
    """Give a new agent a stored memory, in the shape that the agent's settings ask for."""
    own = agent.memory
    if own.capacity < len(memory):
        raise InputError(
            f"memory_size is {own.capacity:,}, but the run holds {len(memory):,} steps; raise it"
        )
    wanted = own.capacity, own.gamma, own.alpha, own.merge
    stored = memory.capacity, memory.gamma, memory.alpha, memory.merge
    if stored != wanted:
        memory = join_memories(
            [memory],
            own.capacity,
            seed=int(agent.rng.integers(2**63)),
            directory=agent.config.memory_dir,
            gamma=own.gamma,
            alpha=own.alpha,
            merge=own.merge,
        )
    agent.memory = memory

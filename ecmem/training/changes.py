"""Going on with a run under other settings than its checkpoint was made with."""

import warnings
from collections.abc import Mapping
from typing import Any

from ecmem.agents.agent import Agent
from ecmem.errors import InputError, InputWarning, hint
from ecmem.memory.copying import join_memories
from ecmem.memory.episodic import EpisodicMemory
from ecmem.training.config import INCIDENTAL, LIMITS, RunConfig

# What `resume` and `load_run` take. The last four may have to be passed again.
CHANGEABLE = (*INCIDENTAL, "env_kwargs", "wrappers", "expert", "reward_function")

# These have done their work by the first checkpoint, or have shaped what it holds.
_FIXED = ("agent", "base", "seed", "num_envs", "frame_stack", "data", "label_data", "temperature")


def changed(stored: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """A limit replaces all of the old ones, and `env_kwargs` are added to those there were."""
    lifted = dict.fromkeys(LIMITS) if changes.keys() & LIMITS else {}
    kwargs = RunConfig.pick(stored).env_kwargs | RunConfig.pick(changes).env_kwargs
    return {**stored, **lifted, **changes, "env_kwargs": kwargs}


def require_changeable(changes: Mapping[str, Any]) -> None:
    for name in changes.keys() - CHANGEABLE:
        raise InputError(f"{name!r} cannot be changed in an existing run; {hint(name, CHANGEABLE)}")


def edits(state: Mapping[str, Any], config: Mapping[str, Any], streams: int) -> dict[str, Any]:
    """The settings of learning that differ from the checkpoint's. Unsound ones are refused."""
    before = dict(state.get("config", {}))
    if (found_streams := len(state["collector"]["sources"])) != streams:
        before["num_envs"] = found_streams
    found = {k: config[k] for k in before if k not in CHANGEABLE and config.get(k) != before[k]}
    for name in found.keys() & _FIXED:
        raise InputError(
            f"{name} was {before[name]} at the checkpoint, and cannot become {found[name]}; "
            "put it back, or start a new run"
        )
    return found


def announce(found: Mapping[str, Any], step: int) -> None:
    listed = ", ".join(f"{name}={value}" for name, value in found.items())
    text = f"config.json was edited; {listed} will hold from step {step:,} on"
    warnings.warn(text, InputWarning, stacklevel=3)


def hand_over(agent: Agent, memory: EpisodicMemory) -> None:
    """Give a new agent a stored memory, in the shape that the agent's settings ask for."""
    own = agent.memory
    wanted = {"gamma": own.gamma, "alpha": own.alpha, "merge": own.merge}
    if own.capacity < len(memory):
        raise InputError(
            f"memory_size is {own.capacity:,}, but the run holds {len(memory):,} steps; raise it"
        )
    if own.capacity != memory.capacity or any(getattr(memory, k) != wanted[k] for k in wanted):
        seed, directory = int(agent.rng.integers(2**63)), agent.config.memory_dir
        memory = join_memories([memory], own.capacity, seed=seed, directory=directory, **wanted)
    agent.memory = memory

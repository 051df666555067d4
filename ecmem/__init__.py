"""Episodic-memory control. Names load on first use, and only agents load TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ecmem.agents.agent import Agent, AgentConfig
    from ecmem.agents.table import make_agent, register_agent
    from ecmem.errors import DataWarning, DivergenceError, InputError, InputWarning
    from ecmem.memory.copying import join_memories
    from ecmem.memory.episodic import EpisodicMemory
    from ecmem.memory.loading import load_memory
    from ecmem.returns.rules import register_rule
    from ecmem.training.api import load_run, resume, train
    from ecmem.training.run import Run

__version__ = "0.1.0"

__all__ = [
    "Agent",
    "AgentConfig",
    "DataWarning",
    "DivergenceError",
    "EpisodicMemory",
    "InputError",
    "InputWarning",
    "Run",
    "join_memories",
    "load_memory",
    "load_run",
    "make_agent",
    "register_agent",
    "register_rule",
    "resume",
    "train",
]

_HOMES = {
    "agents.agent": ("Agent", "AgentConfig"),
    "agents.table": ("make_agent", "register_agent"),
    "errors": ("DataWarning", "DivergenceError", "InputError", "InputWarning"),
    "memory.copying": ("join_memories",),
    "memory.episodic": ("EpisodicMemory",),
    "memory.loading": ("load_memory",),
    "returns.rules": ("register_rule",),
    "training.api": ("load_run", "resume", "train"),
    "training.run": ("Run",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"ecmem.{home}"), name)
    if name == "replay":
        return importlib.import_module("ecmem.replay")
    raise AttributeError(f"module 'ecmem' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

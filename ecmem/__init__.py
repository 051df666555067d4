"""Episodic-memory control. Names load on first use, and only agents load TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ecmem.agents.table import list_agents, make_agent, register_agent
    from ecmem.diagnostics.maps import Map, embed
    from ecmem.diagnostics.plotting import plot
    from ecmem.diagnostics.report import report
    from ecmem.errors import DataWarning, DivergenceError, InputError, InputWarning
    from ecmem.grids.experiment import experiment
    from ecmem.grids.table import Table
    from ecmem.learners.agent import Agent, AgentConfig
    from ecmem.learners.algorithm import Algorithm, Loss
    from ecmem.memory.copying import join_memories
    from ecmem.memory.episodic import EpisodicMemory
    from ecmem.memory.loading import load_memory
    from ecmem.parts.protocols import (
        Annotate,
        Exploration,
        ExtraLoss,
        Network,
        Optimizer,
        Relabel,
        Schedule,
    )
    from ecmem.returns.rules import Estimates, register_rule
    from ecmem.runs.api import load_run, resume, train
    from ecmem.settings import Settings, setting
    from ecmem.spaces.actions import ActionScale, Choices
    from ecmem.training.run import Run

__version__ = "0.1.0"

__all__ = [
    "ActionScale",
    "Agent",
    "AgentConfig",
    "Algorithm",
    "Annotate",
    "Choices",
    "DataWarning",
    "DivergenceError",
    "EpisodicMemory",
    "Estimates",
    "Exploration",
    "ExtraLoss",
    "InputError",
    "InputWarning",
    "Loss",
    "Map",
    "Network",
    "Optimizer",
    "Relabel",
    "Run",
    "Schedule",
    "Settings",
    "Table",
    "embed",
    "experiment",
    "join_memories",
    "list_agents",
    "load_memory",
    "load_run",
    "make_agent",
    "plot",
    "register_agent",
    "register_rule",
    "report",
    "resume",
    "setting",
    "train",
]

_HOMES = {
    "learners.agent": ("Agent", "AgentConfig"),
    "agents.table": ("list_agents", "make_agent", "register_agent"),
    "diagnostics.maps": ("Map", "embed"),
    "diagnostics.plotting": ("plot",),
    "diagnostics.report": ("report",),
    "grids.experiment": ("experiment",),
    "grids.table": ("Table",),
    "errors": ("DataWarning", "DivergenceError", "InputError", "InputWarning"),
    "memory.copying": ("join_memories",),
    "memory.episodic": ("EpisodicMemory",),
    "memory.loading": ("load_memory",),
    "learners.algorithm": ("Algorithm", "Loss"),
    "parts.protocols": (
        "Annotate",
        "Exploration",
        "ExtraLoss",
        "Network",
        "Optimizer",
        "Relabel",
        "Schedule",
    ),
    "returns.rules": ("Estimates", "register_rule"),
    "settings": ("Settings", "setting"),
    "spaces.actions": ("ActionScale", "Choices"),
    "runs.api": ("load_run", "resume", "train"),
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

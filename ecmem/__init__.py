"""Episodic-memory control. Names load on first use, and only agents load TensorFlow."""

import importlib
from typing import TYPE_CHECKING, Any

from ecmem.migrations import keep_moved_modules

if TYPE_CHECKING:
    from ecmem.agents.table import list_agents, make_agent, register_agent
    from ecmem.core.actions import ActionCodec, ActionScale, Choices
    from ecmem.core.errors import DataWarning, DivergenceError, InputError, InputWarning
    from ecmem.core.settings import Settings, setting
    from ecmem.diagnostics.maps import Map, embed
    from ecmem.diagnostics.plotting import plot
    from ecmem.diagnostics.report.writing import report
    from ecmem.grids.experiment import experiment
    from ecmem.grids.table import Table
    from ecmem.history.stored import WithHistory
    from ecmem.learning.agent import Agent, AgentConfig
    from ecmem.learning.algorithm import Algorithm, Loss
    from ecmem.learning.protocols import (
        Annotate,
        Exploration,
        ExtraLoss,
        Network,
        Optimizer,
        Relabel,
        Schedule,
    )
    from ecmem.logs.estimates import Estimate
    from ecmem.logs.own_rules import estimate
    from ecmem.memory.copying import join_memories
    from ecmem.memory.episodic import EpisodicMemory
    from ecmem.memory.loading import load_memory
    from ecmem.memory.redistribution.explanation import Explanation
    from ecmem.returns.rules import Estimates, register_rule
    from ecmem.runs.run import Run
    from ecmem.training.api import load_run, resume, train

__version__ = "0.3.0"

__all__ = [
    "ActionCodec",
    "ActionScale",
    "Agent",
    "AgentConfig",
    "Algorithm",
    "Annotate",
    "Choices",
    "DataWarning",
    "DivergenceError",
    "EpisodicMemory",
    "Estimate",
    "Estimates",
    "Explanation",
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
    "WithHistory",
    "embed",
    "estimate",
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
    "learning.agent": ("Agent", "AgentConfig"),
    "agents.table": ("list_agents", "make_agent", "register_agent"),
    "diagnostics.maps": ("Map", "embed"),
    "diagnostics.plotting": ("plot",),
    "diagnostics.report.writing": ("report",),
    "grids.experiment": ("experiment",),
    "grids.table": ("Table",),
    "history.stored": ("WithHistory",),
    "core.errors": ("DataWarning", "DivergenceError", "InputError", "InputWarning"),
    "memory.copying": ("join_memories",),
    "memory.episodic": ("EpisodicMemory",),
    "logs.estimates": ("Estimate",),
    "logs.own_rules": ("estimate",),
    "memory.redistribution.explanation": ("Explanation",),
    "memory.loading": ("load_memory",),
    "learning.algorithm": ("Algorithm", "Loss"),
    "learning.protocols": (
        "Annotate",
        "Exploration",
        "ExtraLoss",
        "Network",
        "Optimizer",
        "Relabel",
        "Schedule",
    ),
    "returns.rules": ("Estimates", "register_rule"),
    "core.settings": ("Settings", "setting"),
    "core.actions": ("ActionCodec", "ActionScale", "Choices"),
    "training.api": ("load_run", "resume", "train"),
    "runs.run": ("Run",),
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


keep_moved_modules()

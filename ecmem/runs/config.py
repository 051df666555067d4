"""A run's settings, resolved once into a `Config` that everything else only reads."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from gymnasium import Space

from ecmem.agents.table import FOR_DATA_ALONE, default_agent, resolve
from ecmem.core.errors import InputError
from ecmem.core.settings import UNSAVED, Settings, setting
from ecmem.core.structured_text import plain
from ecmem.envs.arguments import as_meant
from ecmem.envs.making import EnvSpec, wrapper_as_meant, wrapper_as_text
from ecmem.envs.registry import constructor_of, usual_settings
from ecmem.learning.recipe import Recipe
from ecmem.logs.costs import checked_costs
from ecmem.migrations import VERSION

DEFAULT_STEPS = 100_000
LIMITS = ("steps", "minutes", "episodes", "stop_return")

# Settings that change how a run is watched or where it runs, and not what it learns.
INCIDENTAL = (
    *LIMITS,
    "label",
    "eval_every",
    "eval_episodes",
    "eval_seed",
    "eval_max_steps",
    "snapshots",
    "checkpoint_every",
    "threads",
    "device",
    "memory_dir",
    "workers",
    "address",
    "chunk_steps",
    "callbacks",
    "git_diff",
)


@dataclass(frozen=True)
class RunConfig(Settings):
    """The settings that belong to the run, whatever its agent."""

    env: str | None = setting(
        None, "The environment's id or module:function; none if it has neither."
    )
    agent: str = setting(
        "auto", "A name or module:Class; auto goes by the actions, or is regrets for data alone."
    )
    seed: int = setting(0, "Decides everything random in training.", least=0)
    label: str | None = setting(None, "The name under which plots group the run.")
    steps: int | None = setting(
        None, "Stop after this many steps; 100,000 unless minutes or episodes is set.", least=0
    )
    minutes: float | None = setting(None, "Stop after this much time in all.", above=0)
    episodes: int | None = setting(None, "Stop after this many episodes.", least=1)
    stop_return: float | None = setting(None, "Stop when an evaluation's mean return reaches this.")
    num_envs: int = setting(
        1, "Environments, stepped in turn. `steps` counts them all.", least=1, most=16_384
    )
    reward_delay: int | Literal["episode"] = setting(
        0, "Pay rewards summed, every so many steps; episode: only at its end.", least=0
    )
    env_kwargs: dict[str, Any] = setting({}, "Arguments of the environment.")
    wrappers: list[Any] = setting([], "Wrappers of the environment, innermost first.")
    frame_stack: int = setting(
        1, "Stack so many observations; each is stored once.", least=1, most=1024
    )
    data: list[Any] = setting([], "Stored steps to learn from: whatever load_memory opens.")
    columns: dict[str, Any] = setting({}, "Which of a log's columns hold obs, action and so on.")
    ends: str | None = setting(
        None,
        "What an episode's last row in the data means, where no column says.",
        choices=("terminated", "truncated"),
    )
    episode_length: int | None = setting(None, "The most rows of an episode in the data.", least=1)
    held_out: float | None = setting(
        None,
        "With no environment: the share of episodes kept for estimates; 0.2, or 0 for regrets.",
        least=0,
        most=0.9,
    )
    action_costs: dict[Any, Any] = setting(
        {}, "With no environment: what each action costs, by its label, as in {call: 0.4}."
    )
    label_data: bool = setting(False, "Append to each observation which of the data it is from.")
    expert: int | None = setting(
        None, "The label that the environment shows, from 0; by default all in turn.", least=0
    )
    workers: int | None = setting(
        None,
        "Processes that collect steps; by default none, or 2 for Ape-X and IMPALA.",
        least=0,
        most=10_000,
    )
    address: str | None = setting(
        None, "The Ray cluster that they run on; by default this machine."
    )
    chunk_steps: int = setting(
        50, "The steps that a worker sends at a time.", least=1, most=1_000_000
    )
    init: str | None = setting(None, "A run folder to start from: its weights, or its log.")
    eval_env: str | None = setting(None, "Evaluate in this environment, under the same wrappers.")
    eval_env_kwargs: dict[str, Any] = setting(
        {}, "Its arguments; with no eval_env, changes to env_kwargs for evaluation."
    )
    snapshots: int = setting(
        8,
        "Light copies of the critics that are kept from through the run, for maps.",
        least=0,
        most=1000,
    )
    eval_every: int = setting(5000, "Steps between evaluations; 0: only at the end.", least=0)
    eval_episodes: int = setting(10, "Episodes of an evaluation; 0: none.", least=0)
    eval_seed: int = setting(1_000_000, "Evaluation episode i has the seed eval_seed + i.", least=0)
    eval_max_steps: int | None = setting(
        None, "Cuts evaluation episodes off; by default their time limit, or 10,000.", least=1
    )
    checkpoint_every: int = setting(
        20_000, "Steps between checkpoints; 0: only at the start and the end.", least=0
    )
    callbacks: list[Any] = setting([], "Those given as module:name, which a resume calls too.")
    git_diff: bool = setting(
        False, "Keep the working directory's uncommitted changes in the folder."
    )

    def __post_init__(self) -> None:
        if _is_one_source(self.data):
            object.__setattr__(self, "data", [self.data])
        super().__post_init__()
        paths = [os.fspath(x) if isinstance(x, os.PathLike) else x for x in self.data]
        object.__setattr__(self, "data", paths)
        for name in ("env_kwargs", "eval_env_kwargs", "wrappers"):
            object.__setattr__(self, name, plain(getattr(self, name), name))
        object.__setattr__(self, "action_costs", checked_costs(self.action_costs))
        for name in ("label_data", "columns", "ends", "episode_length"):
            if getattr(self, name) and not self.data:
                raise InputError(f"{name} needs data")
        if self.steps is None and self.minutes is None and self.episodes is None:
            object.__setattr__(self, "steps", DEFAULT_STEPS)


@dataclass(frozen=True)
class Config:
    """All of a run's settings: its own, and its agent's."""

    run: RunConfig
    agent: Recipe

    def as_saved(self) -> dict[str, Any]:
        """What config.json holds: every setting, by its flat name."""
        wrappers = [wrapper_as_text(entry) for entry in self.run.wrappers]
        settings = self.run.as_dict() | {"wrappers": wrappers} | self.agent.settings
        return _as_json({"format_version": VERSION} | settings)


def run_section(settings: Mapping[str, Any], env: EnvSpec = None) -> RunConfig:
    """The run's own settings. The agent's come later, since they depend on the environment.

    Unless the settings name `wrappers`, the environment gets its usual ones.
    """
    given = RunConfig.pick(settings)
    usual = {} if "wrappers" in settings else usual_settings(given.env or "", given.env_kwargs)

    def typed(arguments: Mapping[str, Any], env_id: str | None) -> dict[str, Any]:
        return as_meant(arguments, lambda: constructor_of(env_id) if env_id else env)

    changes = {name: value for name, value in usual.items() if name not in settings}
    changes["env_kwargs"] = usual.get("env_kwargs", {}) | typed(given.env_kwargs, given.env)
    changes["eval_env_kwargs"] = typed(given.eval_env_kwargs, given.eval_env or given.env)
    changes["wrappers"] = list(map(wrapper_as_meant, usual.get("wrappers", given.wrappers)))
    return replace(given, **changes)


def resolve_config(run: RunConfig, settings: Mapping[str, Any], action_space: Space) -> Config:
    """Choose the agent, if it is `auto`, and give it its settings."""
    if run.agent != "auto":
        name = run.agent
    elif run.held_out is None:
        name = default_agent(action_space)
    else:
        name = "vem"
        settings = {**FOR_DATA_ALONE, **settings}
    agent = resolve(name, settings, action_space, tuple(RunConfig.names()))
    workers = agent.default_workers if run.workers is None else run.workers
    return Config(replace(run, agent=name, workers=workers), agent)


def task_name(env: str, reward_delay: int | Literal["episode"]) -> str:
    """How plots and tables name an environment with its reward delay."""
    if reward_delay == "episode":
        return f"{env}, reward at the end"
    return f"{env}, reward delay {reward_delay}" if reward_delay > 1 else env


def _is_one_source(data: object) -> bool:
    """Whether `data` is a path, a memory or a frame, and not a list of them or the text of one."""
    if isinstance(data, os.PathLike | str):
        return not str(data).startswith("[")
    return hasattr(data, "columns")


def _as_json(value: Any) -> Any:
    """The value in JSON's types, with `UNSAVED` for whatever has no such form."""
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, np.generic):
        return _as_json(value.item())
    return value if isinstance(value, str | int | float | None) else UNSAVED

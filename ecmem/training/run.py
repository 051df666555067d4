"""A run, as its user holds it."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import Agent
from ecmem.envs.making import EnvRecipe
from ecmem.envs.state import State
from ecmem.errors import InputError, InputWarning, whole_number
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.spaces import as_gymnasium, build, describe
from ecmem.settings import UNSAVED
from ecmem.training.config import RunConfig, as_saved
from ecmem.training.evaluator import evaluate, remarks_on, step_limit
from ecmem.training.progress import Row
from ecmem.training.recorder import record
from ecmem.training.sources import Episode, Source, source_of


class Run:
    """What `train`, `resume` and `load_run` return.

    Attributes:
        agent: the agent, with its `steps` and `updates`.
        folder: the run folder, or None.
        progress: the rows of progress.csv, as dicts.
        episodes: the training episodes that have ended.
    """

    def __init__(self, agent: Agent, config: RunConfig, env: Any, folder: Path | None) -> None:
        self.agent, self.folder = agent, folder
        self.progress: list[Row] = []
        self.episodes = 0
        self._config, self._env = config, env
        self._statistics: State = {}
        self._data_return: float | None = None
        self._team: Any = None  # the loop, while it has workers
        self._evaluate_in_loop: Callable[[int], list[Episode]] | None = None

    @property
    def memory(self) -> EpisodicMemory:
        return self.agent.memory

    @property
    def config(self) -> dict[str, Any]:
        """Every setting, as in config.json."""
        return as_saved(self._config, self.agent.settings)

    def policy(self, obs: Any, deterministic: bool = True) -> Any:
        """An action for `env.step`. With `wrappers`, `obs` is the wrapped environment's."""
        return self.agent.act(obs, deterministic=deterministic)

    def evaluate(self, episodes: int | None = None, *, render: bool = False) -> ndarray:
        """The returns of that many episodes, on the run's fixed evaluation seeds."""
        default = self._config.eval_episodes or RunConfig.eval_episodes
        count = whole_number("episodes", default if episodes is None else episodes)
        if self._evaluate_in_loop:
            results = self._evaluate_in_loop(count)
        else:
            with self._source(render) as source:
                results = evaluate(self.agent, source, self._statistics, self._config, count)
        for remark in remarks_on(results):
            warnings.warn(remark, InputWarning, stacklevel=2)
        return np.array([episode["return"] for episode in results])

    def record(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        explore: bool = False,
        seed: int = 2_000_000,
    ) -> EpisodicMemory:
        """A new memory of the policy's steps, up to the first limit; by default 10 episodes.

        Episode i has the seed `seed + i`. Their mean return is `metadata["mean_return"]`.
        """
        episodes = 10 if episodes is None and steps is None else episodes
        most = [
            math.inf if value is None else whole_number(name, value)
            for name, value in (("episodes", episodes), ("steps", steps))
        ]
        with self._source() as source:
            if source.width > 1:
                raise InputError(
                    "recording needs a single environment; load the run with one as env="
                )
            limits = most[0], most[1], step_limit(source, self._config)
            seed = whole_number("seed", seed, 0)
            return record(self.agent, source, self._statistics, limits, explore, seed)

    @contextmanager
    def _source(self, render: bool = False) -> Iterator[Source]:
        with closing(recipe_for(self._env, self._config)) as recipe:
            env = None if render else recipe.make_another()
            source = source_of(recipe.make(render) if env is None else env)
            require_spaces(source, self.agent)
            yield source

    def __repr__(self) -> str:
        return f"<Run of {self._config.agent} at step {self.agent.steps:,}>"


def recipe_for(env: Any, config: RunConfig) -> EnvRecipe:
    if env is None and config.env is None:
        raise InputError("this run's environment has no id; in Python, pass it again as env=")
    for name in ("wrappers", "env_kwargs"):
        if UNSAVED in repr(getattr(config, name)):
            raise InputError(
                f"the {name} could not be saved; in Python, pass them again as {name}="
            )
    source = config.env if env is None else env
    stack = [{"FrameStackObservation": {"stack_size": config.frame_stack}}]
    label = [{"AppendLabel": {"count": len(config.data), "index": config.expert}}]
    wrappers = config.wrappers + stack * (config.frame_stack > 1) + label * config.label_data
    return EnvRecipe(source, config.env_kwargs, wrappers, config.reward_delay, config.seed)


def require_spaces(source: Source, agent: Agent) -> None:
    for name in ("observation_space", "action_space"):
        found, wanted = as_gymnasium(getattr(source, name)), getattr(agent, name)
        if found != wanted:
            raise InputError(f"the environment's {name} is {found}, but the run's is {wanted}")


def policy_state(run: Run) -> dict[str, Any]:
    """All that acting needs."""
    return {
        "observation_space": describe(run.agent.observation_space),
        "action_space": describe(run.agent.action_space),
        "agent": run.agent.state_dict(),
        "statistics": run._statistics,
        "progress": run.progress,
        "episodes": run.episodes,
        "data_return": run._data_return,
    }


def spaces_of(state: dict[str, Any]) -> tuple[Any, Any]:
    return build(state["observation_space"]), build(state["action_space"])


def load_policy_state(run: Run, state: dict[str, Any]) -> None:
    run.agent.load_state_dict(state["agent"])
    run._data_return = state.get("data_return")
    run._statistics, run.progress, run.episodes = (
        state[name] for name in ("statistics", "progress", "episodes")
    )

"""What runs in a worker: a copy of the agent, which acts in environments of its own."""

import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from threadpoolctl import threadpool_limits

from ecmem.batches import STEP, Batch
from ecmem.envs import state as env_state
from ecmem.imports import adopt
from ecmem.learners.agent import Agent
from ecmem.returns import rules
from ecmem.training.collector import Collector
from ecmem.training.config import RunConfig
from ecmem.training.evaluator import evaluate
from ecmem.training.run import evaluation_recipe, recipe_for
from ecmem.training.sources import Episode


class Blueprint(NamedTuple):
    """All that a process needs to make the run's agent and environments."""

    kind: Callable[..., Agent]
    settings: dict[str, Any]
    config: RunConfig
    env: Any
    eval_env: Any
    spec: Any  # in case the driver's own program registered the id
    rules: dict[str, Any]


class Chunk(NamedTuple):
    steps: Batch  # with the columns of `Agent.annotate`
    streams: list[int]
    episodes: dict[int, Episode]  # by the row that ended each
    statistics: env_state.State


class Worker:
    """It is set up at its first call, so that an error there comes back as any other does."""

    def __init__(self, blueprint: bytes, search: Any, index: int, life: int) -> None:
        self._blueprint, self._index, self._life = blueprint, index, life
        self._ready = False
        adopt(search)

    def pid(self) -> int:
        return os.getpid()

    def collect(self, state: Any, steps: int, statistics: env_state.State | None) -> bytes:
        """A pickled chunk. Ray would send each of its small arrays as a buffer of its own."""
        agent = self._loaded(state)
        agent.steps = steps
        for source in self._collector.sources if statistics else ():
            env_state.restore(source.env, statistics or {})
        agent.memory.clear()
        streams: list[int] = []
        episodes: dict[int, Episode] = {}
        for row in range(self._config.chunk_steps):
            step = self._collector.step(agent.act)
            agent.memory.add(*step[:6], stream=step.stream)
            streams.append(step.stream)
            episodes |= {row: step.episode} if step.episode else {}
        stored = agent.memory.get(agent.memory.ids())
        taken = {name: stored[name] for name in STEP} | agent.annotate(agent.memory)
        statistics = self._collector.sources[0].statistics()
        return pickle.dumps(Chunk(taken, streams, episodes, statistics), protocol=4)

    def evaluate(self, state: Any, statistics: env_state.State, count: int) -> list[Episode]:
        agent = self._loaded(state)
        return evaluate(agent, self._collector.sources[0], statistics, self._config, count)

    def _loaded(self, state: Any) -> Agent:
        if not self._ready:
            self._set_up(pickle.loads(self._blueprint))
            self._ready = True
        if state is not None:
            self._agent.load_acting_state(state)
        return self._agent

    def _set_up(self, blueprint: Blueprint) -> None:
        threadpool_limits(1)
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        if blueprint.spec:
            gymnasium.registry.setdefault(blueprint.spec.id, blueprint.spec)
        for name, function in blueprint.rules.items():
            rules.register_rule(name, function)
        entropy = np.random.SeedSequence([blueprint.config.seed, self._life])
        config = self._config = replace(blueprint.config, seed=int(entropy.generate_state(1)[0]))
        recipe = recipe_for(blueprint.env, config)
        if self._index >= (config.workers or 1):  # the evaluator
            recipe = evaluation_recipe(blueprint.env, blueprint.eval_env, config)
        self._collector = Collector(recipe, config)
        first, size = self._collector.sources[0], config.chunk_steps
        # A copy never learns, so it is sized for a chunk.
        own: dict[str, Any] = {
            "threads": 1,
            "device": "cpu",
            "memory_size": size,
            "batch_size": size,
        }
        own |= {"train_every": size, "updates_per_step": 1 / size, "memory_dir": None}
        settings = {name: own.get(name, value) for name, value in blueprint.settings.items()}
        both = first.observation_space, first.action_space
        self._agent = blueprint.kind(*both, seed=config.seed, **settings)
        self._agent.explore_as(self._index, config.workers or 1)

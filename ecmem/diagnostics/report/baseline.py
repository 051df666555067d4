"""What a random policy earns in the environment that a run was evaluated in."""

import copy
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.action_parts import ActionParts
from ecmem.core.errors import InputError
from ecmem.core.settings import UNSAVED
from ecmem.diagnostics.report.evidence import Sample
from ecmem.diagnostics.report.records import OF_THE_EVALUATION, Record
from ecmem.envs.sources import source_of
from ecmem.learning.agent import Agent
from ecmem.policy.calls import action_at
from ecmem.runs.evaluator import evaluate
from ecmem.runs.run import Run

Baseline = Sample | str  # a random policy's returns, or why they are not known

# It plays one evaluation, and then more episodes until it has reached either of these.
_ENOUGH_EPISODES = 100
_ENOUGH_STEPS = 4000
_OF_THE_ENVIRONMENT = ("env", "env_kwargs", "wrappers", "eval_seed", *OF_THE_EVALUATION)


class RandomAgent(Agent):
    """Takes each allowed action with equal probability."""

    learns_rewards = False

    def __init__(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        super().__init__(observation_space, copy.deepcopy(action_space), memory_size=1)
        self.action_space.seed(int(self.rng.integers(2**31)))

    def act(self, obs: object, deterministic: bool = False, mask: ndarray | None = None) -> Any:
        if mask is None:
            return self.action_space.sample()
        drawn = self._parts.draw(1, np.asarray(mask, bool)[None], self.rng)
        return action_at(self._parts.decode(drawn), 0)

    @cached_property
    def _parts(self) -> ActionParts:
        return ActionParts(self.action_space)

    def update(self) -> dict[str, float]:
        return {}


class Baselines:
    """Plays a random policy once for all the runs that were evaluated alike."""

    def __init__(self) -> None:
        self._known: dict[str, Sample] = {}

    def of(self, record: Record, run: Run | None) -> Baseline:
        """That of one run. `run` is None if it could not be opened."""
        key = repr([record.config.get(name) for name in _OF_THE_ENVIRONMENT])
        is_named = record.config.get("env") is not None and UNSAVED not in key
        if is_named and key in self._known:
            return self._known[key]
        if not record.evaluations:
            return "the run has no return to compare"
        if run is None:
            return "the run cannot be opened"
        try:
            returns = random_returns(run)
        except Exception as error:  # of a user's environment, which the report can do without
            return str(error) or type(error).__name__
        self._known[key] = returns
        return returns


def random_returns(run: Run) -> Sample:
    """A random policy's returns on the run's evaluation seeds, and on those that follow them."""
    options = run.options
    recipe = run.evaluation_recipe()
    with closing(recipe):
        env = recipe.make_another()
        if env is None:  # the user's own object is not to be disturbed
            raise InputError("the environment cannot be copied")
        source = source_of(env)
        agent = RandomAgent(source.observation_space, source.action_space)
        statistics = run.current_statistics()
        count = min(max(options.eval_episodes, 2), _ENOUGH_EPISODES)
        episodes = evaluate(agent, source, statistics, options, count)
        length = np.mean([episode["length"] for episode in episodes])
        more = min(_ENOUGH_EPISODES, int(_ENOUGH_STEPS / length)) - len(episodes)
        if more > 0:
            later = replace(options, eval_seed=options.eval_seed + len(episodes))
            episodes += evaluate(agent, source, statistics, later, more)
    returns = [episode["return"] for episode in episodes]
    if not np.isfinite(returns).all():
        raise InputError("some of its episodes had no finite return")
    return Sample.of(returns)

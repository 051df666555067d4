"""Hindsight experience replay (HER): Andrychowicz et al. (2017), with their strategy "future"."""

import copy
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from gymnasium import Env, RewardWrapper, spaces
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.core.errors import InputError, InputWarning, number_within, warn
from ecmem.core.fields import Field
from ecmem.memory.graph import Graph
from ecmem.memory.storage.readers import later_slots

_GOALS = {"achieved_goal", "desired_goal"}


class Memory(Protocol):
    """What hindsight needs of an `EpisodicMemory`."""

    graph: Graph

    def sample(
        self, n: int, *, prioritized: bool, beta: float, n_step: int, hindsight: "Hindsight"
    ) -> Batch: ...


class Hindsight:
    """Hindsight experience replay (HER): gives drawn steps a goal that they went on to achieve.

    Where stored rewards differ from those of `compute_reward`, as under normalised or delayed
    rewards, all rows get the computed ones, with a warning, so that a batch never mixes two scales.

    Args:
        env: a goal environment. Its observations hold `achieved_goal` and `desired_goal`, and it
            or a wrapper has `compute_reward(achieved, desired, info)` for batches. The outermost
            one counts, and any `RewardWrapper` around it is applied. A `compute_terminated` decides
            where relabelled steps end. Both are given an empty `info`.
        share: the share of the draws that get a new goal, from 0 to 1.
    """

    def __init__(self, env: Env, share: float = 0.8) -> None:
        self.share = number_within("share", share, 0, 1)
        self._env = env
        space = env.observation_space
        has_goals = isinstance(space, spaces.Dict) and space.keys() >= _GOALS
        if not has_goals or not _layers_down_to(env, "compute_reward"):
            raise InputError(
                "hindsight needs a goal environment, with compute_reward and with achieved_goal "
                "and desired_goal in its observations; leave hindsight out"
            )

    def sample(
        self,
        memory: Memory,
        n: int,
        *,
        prioritized: bool = False,
        beta: float = 0.4,
        n_step: int = 1,
    ) -> Batch:
        """A batch as from `memory.sample`, in which `relabelled` marks the rows with a new goal.

        Args:
            memory: the `EpisodicMemory` to draw from. Its stored steps are not changed.
            n: the number of steps.
            prioritized: draws by priority, and not uniformly.
            beta: the exponent of the importance weights.
            n_step: the most rewards that a row sums. The steps that it sums over share its goal.
        """
        return memory.sample(n, prioritized=prioritized, beta=beta, n_step=n_step, hindsight=self)

    def relabel(self, memory: Memory, slots: ndarray, following: ndarray) -> Batch:
        """Read trajectory slices, and give `share` of them a new goal, which `relabelled` marks.

        A slice has one goal, from the future of a random one of its steps.

        Args:
            memory: the `EpisodicMemory` to read.
            slots: the rows [N] of the memory's ring that hold the slices, laid end to end.
            following: each row's next row [N], or -1 where its slice ends.
        """
        graph = memory.graph
        steps = graph.read(slots)
        last_rows = np.flatnonzero(following < 0)
        lengths = np.diff(last_rows, prepend=-1)

        anchors = slots[last_rows - graph.rng.integers(lengths)]
        fractions = graph.rng.random(len(lengths))
        future_slots = later_slots(graph.store.live("successor"), anchors, fractions)
        goals = graph.read_next_obs(future_slots)["achieved_goal"]
        chosen = graph.rng.random(len(lengths)) < self.share

        rows = np.repeat(chosen, lengths)
        steps["relabelled"] = rows
        self._put_on_one_scale(steps)
        if rows.any():
            self._give_goals(steps, rows, np.repeat(goals, lengths, axis=0)[rows])
        if graph.credit:  # computed rewards are never late
            steps["credit"] = steps["reward"].copy()
        return steps

    def _give_goals(self, steps: Batch, rows: ndarray, goals: ndarray) -> None:
        """Give the M rows that the mask `rows` picks those goals [M, ...], and their outcomes."""
        achieved = steps["next_obs"]["achieved_goal"][rows]
        steps["obs"]["desired_goal"][rows] = goals
        steps["next_obs"]["desired_goal"][rows] = goals
        steps["reward"][rows] = self._rewards(achieved, goals)
        steps["target"][rows] = np.nan
        steps["mc_return"][rows] = np.nan
        layers = _layers_down_to(self._env, "compute_terminated")
        if layers:
            compute_terminated = _scratch_copy(layers[-1]).compute_terminated
            steps["terminated"][rows] = [
                _call_without_info(compute_terminated, reached, goal)
                for reached, goal in zip(achieved, goals, strict=True)
            ]
            steps["truncated"] &= ~steps["terminated"]

    def _put_on_one_scale(self, steps: Batch) -> None:
        """Replace each stored reward that `compute_reward` would not have given."""
        achieved = steps["next_obs"]["achieved_goal"]
        stored = steps["reward"]
        computed = self._rewards(achieved, steps["obs"]["desired_goal"])
        differing = np.flatnonzero(~np.isclose(stored, computed, atol=1e-5))
        if len(differing):  # a goal that moves may have been judged in its new place
            moved_goals = steps["next_obs"]["desired_goal"][differing]
            after_move = self._rewards(achieved[differing], moved_goals)
            differing = differing[~np.isclose(stored[differing], after_move, atol=1e-5)]
        if len(differing):
            stored[differing] = computed[differing]
            warn(
                "the stored rewards are not those of compute_reward, so hindsight learns from "
                "compute_reward alone; give the wrapper that changes rewards or goals a "
                "compute_reward of its own",
                InputWarning,
            )

    def _rewards(self, achieved: ndarray, goals: ndarray) -> ndarray:
        """The rewards [N] that the wrapped environment would give, from two arrays [N, ...]."""
        *wrappers, source = _layers_down_to(self._env, "compute_reward")
        result = _call_without_info(_scratch_copy(source).compute_reward, achieved, goals)
        rewards = Field.of("compute_reward's result", float).check(result, len(goals))
        for wrapper in reversed(wrappers):
            if isinstance(wrapper, RewardWrapper):
                distinct, inverse = np.unique(rewards, return_inverse=True)
                rewards = np.array([wrapper.reward(reward) for reward in distinct], float)[inverse]
        return rewards


def _layers_down_to(env: Env, method: str) -> list[Any]:
    """The wrappers from the outside in, as far as the first with that method; or else none."""
    layers: list[Any] = [env]
    while not (hasattr(type(layers[-1]), method) or method in vars(layers[-1])):
        if "env" not in vars(layers[-1]):
            return []
        layers.append(layers[-1].env)
    return layers


def _scratch_copy(env: Env) -> Any:
    """A shallow copy of an environment, with arrays and random generators of its own.

    Some environments move their goal, or draw a new one, when asked whether it is reached.
    """
    scratch = object.__new__(type(env))
    for name, value in vars(env).items():
        is_mutable = isinstance(value, ndarray | np.random.Generator)
        vars(scratch)[name] = copy.deepcopy(value) if is_mutable else value
    return scratch


def _call_without_info(function: Callable[..., Any], achieved: ndarray, goals: ndarray) -> Any:
    try:
        return function(achieved, goals, {})
    except KeyError as error:
        raise InputError(
            f"the goal environment reads info[{error}], which a memory does not keep; "
            "put that in achieved_goal, or leave hindsight out"
        ) from error

"""Hindsight relabelling: Andrychowicz et al. (2017), with their strategy "future"."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.errors import InputError, number_within, whole_number
from ecmem.memory.fields import Field, rows_of
from ecmem.memory.graph import Batch
from ecmem.memory.readers import chains_from, later_slots, n_step_rewards
from ecmem.memory.sampling import SampledGraph

_GOALS = {"achieved_goal", "desired_goal"}


class Hindsight:
    """Gives `share` of the draws a goal that their trajectory went on to achieve.

    `env` is a goal environment: its observations hold `achieved_goal` and `desired_goal`, and it
    has `compute_reward(achieved, desired, info)` for batches. If it also has `compute_terminated`,
    that decides where relabelled steps end. Both are given an empty `info`.
    """

    def __init__(self, env: Any, share: float = 0.8) -> None:
        self.share = number_within("share", share, 0, 1)
        space, self._env = env.observation_space, getattr(env, "unwrapped", env)
        goals = isinstance(space, spaces.Dict) and space.keys() >= _GOALS
        if not goals or not hasattr(self._env, "compute_reward"):
            raise InputError(
                "hindsight needs a goal environment, with compute_reward and with achieved_goal "
                "and desired_goal in its observations; leave hindsight out"
            )

    def sample(
        self,
        memory: SampledGraph,
        n: int,
        *,
        prioritized: bool = False,
        beta: float = 0.4,
        n_step: int = 1,
    ) -> Batch:
        """As `memory.sample` with `n_step`. The steps that a row sums over share its goal."""
        firsts, weight = memory._draw(n, prioritized, beta)
        n_step = min(whole_number("n_step", n_step), len(memory))
        slots, following, starts = chains_from(memory._store.live("successor"), firsts, n_step)
        steps = self.relabel(memory, slots, following)
        going = np.where(steps["terminated"], -1, following)
        rewards, discounts, ends = n_step_rewards(
            steps["reward"], going, starts, n_step, memory.gamma
        )
        ahead = {
            k: rows_of(steps[k], ends) for k in ("next_obs", "next_id", "terminated", "truncated")
        }
        ahead |= {"reward": rewards, "discount": discounts * ~ahead["terminated"], "weight": weight}
        return rows_of(steps, starts) | ahead

    def relabel(self, memory: SampledGraph, slots: ndarray, following: ndarray) -> Batch:
        """The steps in `slots`: chains laid end to end, each ending where `following` is -1.

        A chain has one goal, from the future of a random one of its steps. `relabelled` marks them.
        """
        rng, steps, ends = memory._rng, memory._read(slots), np.flatnonzero(following < 0)
        lengths = np.diff(ends, prepend=-1)
        anchors = slots[ends - rng.integers(lengths)]
        futures = later_slots(memory._store.live("successor"), anchors, rng.random(len(ends)))
        goals = memory._obs.nest(memory._links.next_obs(futures))["achieved_goal"]
        steps["relabelled"] = rows = np.repeat(rng.random(len(ends)) < self.share, lengths)
        if not rows.any():
            return steps
        goals, achieved = (
            np.repeat(goals, lengths, 0)[rows],
            steps["next_obs"]["achieved_goal"][rows],
        )
        steps["obs"]["desired_goal"][rows] = steps["next_obs"]["desired_goal"][rows] = goals
        rewards = self._env.compute_reward(achieved, goals, {})
        steps["reward"][rows] = Field.of("compute_reward's result", float).check(
            rewards, len(goals)
        )
        steps["target"][rows] = steps["mc_return"][rows] = np.nan
        if ended := getattr(self._env, "compute_terminated", None):
            steps["terminated"][rows] = [
                ended(*pair, {}) for pair in zip(achieved, goals, strict=True)
            ]
            steps["truncated"] &= ~steps["terminated"]
        return steps

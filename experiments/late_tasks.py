"""Other projects' tasks whose rewards are late by nature, as Gymnasium environments.

They need: pip install bsuite graph-jsp-env icu-sepsis
"""

import gymnasium
import matplotlib.cm
import numpy as np
from gymnasium import spaces

# ft06, of Fisher and Thompson (1963): each job's machines, then its durations. The optimum is 55.
FT06 = [
    [[2, 0, 1, 3, 5, 4], [1, 2, 4, 5, 0, 3], [2, 3, 5, 0, 1, 4],
     [1, 0, 2, 3, 4, 5], [2, 1, 4, 5, 0, 3], [1, 3, 5, 0, 4, 2]],
    [[1, 3, 6, 7, 3, 6], [8, 5, 10, 10, 10, 4], [5, 4, 8, 9, 1, 7],
     [5, 5, 5, 3, 8, 9], [9, 3, 5, 4, 3, 1], [3, 3, 9, 10, 4, 1]],
]  # fmt: skip


class FromBsuite(gymnasium.Env):
    """`make(seed)` gives the task for one episode."""

    def __init__(self, make):
        self.make, task = make, make(0)
        self.observation_space = spaces.Box(-1, 5, task.observation_spec().shape[1:], np.float32)
        self.action_space = spaces.Discrete(task.action_spec().num_values)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.task = self.make(int(self.np_random.integers(2**31)))
        return self.task.reset().observation[0], {}

    def step(self, action):
        step = self.task.step(int(action))
        return step.observation[0], step.reward, step.last(), False, {}


class NextUnfinished(gymnasium.ActionWrapper):
    """A job that is finished stands for the next one that is not, so that every action is valid."""

    def action(self, action):
        valid = np.flatnonzero(self.unwrapped.valid_action_mask())
        return int(valid[np.searchsorted(valid, action) % len(valid)])


def umbrella():
    from bsuite.environments.umbrella_chain import UmbrellaChain

    return FromBsuite(lambda seed: UmbrellaChain(chain_length=10, n_distractor=20, seed=seed))


def discounting():
    """The action that pays 1.1, and not 1, pays it at the tenth step."""
    from bsuite.environments.discounting_chain import DiscountingChain

    return FromBsuite(lambda seed: DiscountingChain(mapping_seed=2))


def job_shop():
    """It pays minus the makespan over the optimum, at the end."""
    matplotlib.cm.get_cmap = matplotlib.colormaps.get_cmap  # which graph-jsp-env still calls
    from graph_jsp_env.disjunctive_graph_jsp_env import DisjunctiveGraphJspEnv

    scale = {"scaling_divisor": 55.0}
    shop = DisjunctiveGraphJspEnv(
        np.array(FT06), action_mode="job", reward_function_parameters=scale
    )
    return NextUnfinished(shop)

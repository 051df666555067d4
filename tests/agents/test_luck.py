import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.learning.ceiling import Ceiling


class Luck(gymnasium.Env):
    """Nothing that is done matters. With γ = 0.99 the true value is 0.46 everywhere."""

    observation_space, action_space = spaces.Discrete(100), spaces.Discrete(20)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return int(self.np_random.integers(100)), {}

    def step(self, action):
        ended, won = self.np_random.random(2) < [0.1, 0.5]
        return int(self.np_random.integers(100)), float(ended and won), bool(ended), False, {}


def test_the_ceiling_is_the_best_step_repeated_for_ever_or_the_best_ending():
    ceiling, ended = Ceiling(), np.array([False, True])
    for rewards, height in (([-1.0, -5.0], 0), ([-1.0, 3.0], 3), ([0.5, 3.0], 5)):
        ceiling.learn({"reward": np.array(rewards), "terminated": ended}, 0.9, 0)
        assert ceiling.cap(np.array([-9.0, 99.0])).tolist() == pytest.approx([-9, height])


@pytest.mark.slow
def test_values_stay_possible_where_all_is_luck():
    options = {"hidden": (64, 64), "batch_size": 64, "eval_every": 0, "progress": False}
    capped, free = (ecmem.train(Luck, steps=6000, cap_values=x, **options) for x in (True, False))
    assert 0.3 < capped.progress[-1]["target"] < 0.8
    assert free.progress[-1]["target"] > 1

"""The frames of stored steps, and the reason for each that is missing."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from ecmem.diagnostics.frames import frames_of
from tests.probes import Steer, drift


class Walk(gymnasium.Env):
    """Five random steps, always from the same place."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}
    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.draw()]), 0.0, self.time == 5, False, {}

    def draw(self):
        return self.np_random.random()

    def render(self):
        return np.zeros((4, 4, 3), np.uint8)


class Unseeded(Walk):
    numbers = itertools.count()

    def draw(self):
        return next(self.numbers)


class Broken(Walk):
    def render(self):
        raise OSError("no display")


@pytest.mark.parametrize("steps", [50, 52])
def test_episodes_that_all_begin_alike_are_each_played_with_their_own_seed(steps):
    run = drift(Walk, steps=steps, eval_episodes=0)
    frames = frames_of(run.memory, run, run.memory.ids())
    assert (sorted(frames.pictures), frames.failures) == (list(range(steps)), {})


def test_a_step_that_was_tried_in_vain_has_another_reason_than_one_that_was_not_tried():
    run = drift(Unseeded, steps=20, memory_size=18, eval_episodes=0)
    frames = frames_of(run.memory, run, np.array([3, 8]))
    reasons = {ids[0]: reason for reason, ids in frames.failures.items()}
    assert reasons[3].startswith("no seed")  # its episode's beginning was evicted
    assert "did not repeat" in reasons[8]
    assert "frames=2, and other steps came first" in frames.otherwise


@pytest.mark.parametrize(("env", "reason"), [(Steer, "no render mode"), (Broken, "no display")])
def test_an_environment_that_cannot_draw_is_the_reason(env, reason):
    run = drift(env, steps=10, eval_episodes=0)
    frames = frames_of(run.memory, run, run.memory.ids())
    assert not frames.pictures
    assert reason in frames.otherwise

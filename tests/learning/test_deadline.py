"""A time limit is a real end where the observation shows it coming, and nowhere else."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.learning.values.deadline import find_deadline
from tests.probes import TINY

SEASON = "tests.learning.test_deadline:Season"
QUIET = TINY | {"eval_episodes": 0, "progress": False}
PAIRS = spaces.Box(-np.inf, np.inf, (2,))


class Season(gymnasium.Env):
    """Each of five days pays 1. The last is a truncation, though the day is shown."""

    observation_space = spaces.Dict(weather=spaces.Box(0, 1, (1,)), day=spaces.Discrete(6))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.shown(), {}

    def shown(self):
        return {"weather": self.np_random.random(1, np.float32), "day": self.day}

    def step(self, action):
        self.day += 1
        return self.shown(), 1.0, False, self.day == 5, {}


def memory_of(second_input, lengths=(10,) * 8, terminated=False):
    rng = np.random.default_rng(0)
    memory = ecmem.EpisodicMemory(70, PAIRS, spaces.Discrete(2))  # which evicts
    for length in lengths:
        times = np.arange(length + 1)
        obs = np.c_[rng.normal(size=length + 1), second_input(times)]
        memory.add_episode(obs, np.zeros(length, int), np.ones(length), terminated)
    return memory


@pytest.mark.parametrize(
    ("clock", "value"), [(lambda t: t / 10, 1), (lambda t: 10 - t, 0)], ids=["up", "down"]
)
def test_a_clock_is_found_though_an_episode_was_cut_short(clock, value):
    assert find_deadline(memory_of(clock, (10, 10, 10, 10, 3, 10, 10, 10))) == (1, value)


@pytest.mark.parametrize(
    "memory",
    [
        lambda: memory_of(lambda t: 0 * t),
        lambda: memory_of(lambda t: np.minimum(t, 7)),
        lambda: memory_of(lambda t: t % 5),
        lambda: memory_of(lambda t: t, lengths=(10, 10)),
        lambda: memory_of(lambda t: t, lengths=range(5, 13)),
        lambda: memory_of(lambda t: t, terminated=True),
    ],
    ids=["a constant", "a wall", "a weekday", "too few", "no one limit", "terminated"],
)
def test_no_deadline_is_made_up(memory):
    assert find_deadline(memory()) is None


def first_values(run):
    steps = run.memory.get(run.memory.ids()[-100::5])
    return run.agent.values(steps)


@pytest.mark.slow
@pytest.mark.parametrize(("agent", "history"), [("em-dqn", False), ("em-dqn", 1), ("dqn", False)])
def test_a_season_is_worth_its_days_and_no_more(tmp_path, agent, history):
    settings = QUIET | {"gamma": 1.0, "history": history}
    run = ecmem.train(SEASON, agent, 1500, out=tmp_path / "run", **settings)
    np.testing.assert_allclose(first_values(run), 5, atol=0.3)
    assert "shows the time limit coming" in (tmp_path / "run/log.txt").read_text()
    opened = ecmem.load_run(tmp_path / "run")
    np.testing.assert_allclose(opened.agent.one_step_targets()[4::5], 1)


@pytest.mark.slow
def test_without_the_deadline_values_run_past_the_season():
    run = ecmem.train(SEASON, steps=1500, gamma=1.0, find_deadline=False, **QUIET)
    assert first_values(run).mean() > 6

"""Rewards that an environment pays afterwards, through `info`."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import ecmem
from ecmem.cli.main import main
from tests.comparisons import assert_same_run
from tests.probes import DRIFTER, STEER, TINY, PaysAfterwards

LATE = "tests.probes:PaysAfterwards"


class Heedless(ecmem.Agent):
    """What it is paid has no bearing on what it does."""

    def act(self, obs, deterministic=False):
        low, high = self.action_space.low, self.action_space.high
        return np.float32(
            np.clip(obs / 2, low, high) if deterministic else self.rng.uniform(low, high)
        )

    def update(self):
        return {}


def drift(env, steps, **settings):
    return ecmem.train(env, Heedless, steps, memory_size=999, progress=False, **settings)


def returns_in(memory):
    paid = [ids for ids in memory.trajectories() if not np.isin(ids, memory.pending()).any()]
    return [memory.get(ids)["reward"].sum() for ids in paid if len(ids) == 10]


@pytest.mark.parametrize("wait", [0, 3, 25])
@pytest.mark.parametrize("num_envs", [1, 2])
def test_payments_reach_their_steps_and_their_episodes_returns(wait, num_envs):
    prompt = drift(STEER, 200, num_envs=num_envs)
    late = drift(LATE, 200, num_envs=num_envs, env_kwargs={"wait": wait})
    found = returns_in(late.memory)
    assert len(found) == 20 - num_envs * -(-wait // 10)
    np.testing.assert_allclose(found, returns_in(prompt.memory)[: len(found)])
    np.testing.assert_allclose(late.evaluate(3), prompt.evaluate(3))
    np.testing.assert_allclose(returns_in(late.record(9))[:5], returns_in(prompt.record(5)))


def test_a_vector_environment_s_payments_reach_their_steps():
    runs = [
        drift(lambda make=make: gymnasium.vector.SyncVectorEnv([make] * 2), 100)
        for make in (lambda: gymnasium.make(STEER), PaysAfterwards)
    ]
    np.testing.assert_allclose(*(returns_in(run.memory) for run in runs))


def test_a_run_that_is_paid_afterwards_resumes_exactly():
    whole = drift(LATE, 60)
    drift(LATE, 35, out="run")
    assert_same_run(ecmem.resume("run", 60, progress=False), whole)


@pytest.mark.slow
def test_the_default_agent_learns_from_them_and_says_so_once(capsys):
    settings = TINY | {"gamma": 0.8, "eval_every": 0, "env_kwargs": {"wait": 15}}
    run = ecmem.train(LATE, steps=1600, out="run", progress=False, **settings)
    assert run.progress[-1]["eval_return"] > -2  # chance scores -8
    assert Path("run/log.txt").read_text().count("Credit is on") == 1
    assert main(["explain", "run", "--out", "credit.html"]) == 0
    assert run.explain().reason in capsys.readouterr().out
    assert "Credit is on" in Path("credit.html").read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"agent": "ppo"}, "cannot take one that arrives afterwards"),
        ({"agent": DRIFTER, "wrappers": [{"FrameSkip": {"skip": 2}}]}, "FrameSkip changes steps"),
        ({"agent": DRIFTER, "wrappers": ["NormalizeReward"]}, "NormalizeReward changes"),
    ],
)
def test_what_would_learn_them_wrongly_is_refused(settings, message):
    with pytest.raises(ecmem.InputError, match=message):
        ecmem.train(LATE, steps=30, progress=False, **settings)


def test_numbers_under_those_keys_are_the_environment_s_own():
    class Counts(gymnasium.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"pending": 3, "pay": 12.5}

    run = drift(lambda: Counts(gymnasium.make(STEER)), 20)
    assert (len(run.memory.pending()), run.progress[-1]["eval_info_pay"]) == (0, 12.5)

"""A critic drops the inputs that only carry noise, and is left alone where it has none."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem import migrations
from ecmem.learning.idle_inputs import Evidence, shrunk
from tests.comparisons import assert_same_run
from tests.learning.test_noise import Luck
from tests.probes import TINY

PLAIN = {"eval_episodes": 0, "progress": False, "history": False, "redistribute": False}


class Needle(gymnasium.Env):
    """One noisy step. Acting earns 1 where the first of 12 inputs is near 0, and else costs 1."""

    observation_space = spaces.Box(-1, 1, (12,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.float32(self.np_random.uniform(-1, 1, self.observation_space.shape))
        return self.obs, {}

    def step(self, action):
        earned = 1.0 if abs(self.obs[0]) < 0.5 else -1.0
        return self.obs, action * earned + self.np_random.normal(), True, False, {}


class Ramp(Needle):
    """Acting earns the sum of its three inputs, with no noise."""

    observation_space = spaces.Box(-1, 1, (3,))

    def step(self, action):
        return self.obs, float(action * self.obs.sum()), True, False, {}


def on_needle(steps, out=None, **settings):
    sizes = {"hidden": (64, 64), "batch_size": 64, "warmup_steps": 200, "train_every": 40}
    return ecmem.train(Needle, steps=steps, out=out, **PLAIN | sizes | settings)


def add_rounds(evidence, rng, real, noise, rounds=100):
    """Each input adds to a critic's value: so much that is `real` [D], and so much `noise` [D]."""
    inputs = np.arange(len(real))
    for _ in range(rounds):
        own, others = rng.normal(size=(2, len(real), 50))
        errors = rng.normal(size=50) - np.dot(noise, own)
        evidence.include(inputs, np.add(real, noise)[:, None] * (own - others), errors)


@pytest.mark.parametrize("seed", range(5))
def test_an_effect_that_is_mostly_noise_is_idle_until_it_is_shown_to_be_real(seed):
    rng = np.random.default_rng(seed)
    evidence = Evidence(5)
    add_rounds(evidence, rng, real=[0.5, 0, 0.5, 0.1, 0], noise=[0, 0.3, 0.1, 0.4, 0])
    assert evidence.idle.tolist() == [False, True, False, True, False]
    add_rounds(evidence, rng, real=[0.5, 0, 0.5, 0.3, 0], noise=[0, 0.001, 0, 0, 0], rounds=200)
    assert evidence.idle.tolist() == [False, True, False, False, False]


def test_one_round_is_never_evidence_enough():
    evidence = Evidence(1)
    evidence.include(np.array([0]), effects=np.ones((1, 1000)), errors=np.full(1000, -9.0))
    assert not evidence.idle.any()


def test_only_idle_rows_shrink_and_never_the_heaviest_nor_past_zero():
    signs = np.float32([1, -1])
    weights = np.float32([4, 2, 2, 0.1, 0])[:, None] * signs
    found = shrunk(weights, idle=np.array([True, True, False, True, True]), amount=1.0)
    np.testing.assert_allclose(found, np.float32([4, 1.5, 2, 0, 0])[:, None] * signs)


@pytest.mark.slow
def test_a_policy_among_idle_inputs_errs_less_than_half_as_often():
    obs = np.float32(np.random.default_rng(0).uniform(-1, 1, (2000, 12)))
    best = np.abs(obs[:, 0]) < 0.5
    run = on_needle(6000)
    idle = run.agent.idle_inputs.evidence.idle
    assert not idle[0]
    assert run.progress[-1]["idle_inputs"] == idle.sum() >= 9
    without = on_needle(6000, drop_idle_inputs=False)
    assert "idle_inputs" not in without.progress[-1]
    assert np.mean(run.policy(obs) != best) < np.mean(without.policy(obs) != best) / 2


@pytest.mark.slow
def test_it_resumes_exactly_and_a_fork_may_turn_it_off():
    whole = on_needle(2400, "whole")
    assert on_needle(2000, "run").progress[-1]["idle_inputs"] > 0
    fork = ecmem.resume("run", steps=2080, out="fork", drop_idle_inputs=False, progress=False)
    assert fork.agent.idle_inputs is None
    assert_same_run(ecmem.resume("run", steps=2400, progress=False), whole)


@pytest.mark.slow
@pytest.mark.parametrize("env", [Ramp, Luck])
def test_where_inputs_matter_or_are_states_of_many_no_weight_differs(env):
    def weights(**settings):
        run = ecmem.train(env, steps=1500, **PLAIN | TINY | settings)
        return run.agent.algorithm.policy.packed()

    np.testing.assert_array_equal(weights(), weights(drop_idle_inputs=False))


@pytest.mark.parametrize(
    ("obs_space", "settings"),
    [
        (spaces.Box(0, 255, (8, 8, 1), np.uint8), {}),
        (Needle.observation_space, {"optimizer": "sgd"}),
    ],
)
def test_it_leaves_images_and_other_optimizers_alone(obs_space, settings):
    agent = ecmem.make_agent("em-dqn", obs_space, Needle.action_space, **TINY | settings)
    assert agent.idle_inputs is None


def test_a_run_of_an_earlier_release_goes_on_without_it():
    stored = {"format_version": 2, "dueling": True, "scale_values": True}
    assert migrations.config(stored)["drop_idle_inputs"] is False

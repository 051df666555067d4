"""Laws that hold whatever features meet. Each seed draws one combination."""

from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

import ecmem
from tests.comparisons import assert_same_run
from tests.probes import STEER, TINY, ThreeWays

WRAPPERS = {
    "NormalizeObservation": wrappers.NormalizeObservation,
    "RescaleAction": partial(
        wrappers.RescaleAction, min_action=np.float32(-3), max_action=np.float32(3)
    ),
}
BY_NAME = {"RescaleAction": {"RescaleAction": {"min_action": -3.0, "max_action": 3.0}}}


def keras_part(inputs, outputs):
    import keras

    layers = [
        keras.layers.Dense(16, "relu", kernel_regularizer="l2"),
        keras.layers.LayerNormalization(),
    ]
    return keras.Sequential([keras.Input((inputs,)), *layers, keras.layers.Dense(outputs)])


def made(discrete, names=(), stack=1):
    env = ThreeWays(gymnasium.make(STEER)) if discrete else gymnasium.make(STEER)
    for name in names:
        env = WRAPPERS[name](env)
    return wrappers.FrameStackObservation(env, stack) if stack > 1 else env


def drawn(seed):
    """A factory, the settings, and a bare environment that an export could act in."""
    rng = np.random.default_rng(seed)
    agent = ["em-td3", "em-dqn", "ppo", "sac", "dqn", "td3"][seed % 6]
    discrete = "dqn" in agent or (agent == "ppo" and rng.random() < 0.5)
    names = [x for x in WRAPPERS if rng.random() < 0.6 and not (discrete and "Action" in x)]
    by_name, stack = rng.random() < 0.5, int(rng.choice([1, 2]))
    settings = TINY | {"agent": agent, "seed": seed, "frame_stack": stack, "memory_size": 999}
    settings |= {"wrappers": [BY_NAME.get(x, x) for x in names] * by_name, "warmup_steps": 40}
    settings |= {"reward_delay": int(rng.choice([0, 5])), "eval_episodes": 2, "eval_every": 40}
    if agent != "ppo":
        settings["redistribute"] = bool(rng.random() < 0.5)
    if "dqn" not in agent and rng.random() < 0.4:
        settings["critic_network"] = "tests.test_combinations:keras_part"
    factory = partial(made, discrete, () if by_name else names)
    return factory, settings | {"progress": False}, made(discrete, stack=stack)


def exported_returns(run, bare):
    run.export("policy.npz")
    arrays, scope, returns = dict(np.load("policy.npz")), {}, np.zeros(2)
    exec(str(arrays["source"]), scope)
    for episode in range(2):
        (obs, _), over = bare.reset(seed=run.config["eval_seed"] + episode), False
        while not over:
            obs, reward, *ends, _ = bare.step(scope["act"](arrays, obs[None])[0])
            returns[episode], over = returns[episode] + reward, any(ends)
    return returns


def seeds():
    marks = dict.fromkeys((1, 2, 5), pytest.mark.slow)
    return [pytest.param(seed, marks=marks.get(seed, pytest.mark.thorough)) for seed in range(12)]


@pytest.mark.parametrize("seed", seeds())
def test_the_laws_hold(seed):
    factory, settings, bare = drawn(seed)
    whole = ecmem.train(factory, steps=120, **settings)
    live = whole.evaluate()

    def fail(run, row):
        if row["step"] == 80:
            raise RuntimeError("a callback fails")

    # No work is lost, and what goes on is what would have.
    with pytest.raises(RuntimeError):
        ecmem.train(factory, steps=120, out="run", on_evaluation=fail, **settings)
    assert_same_run(ecmem.resume("run", env=factory, progress=False), whole)

    # A policy acts the same everywhere.
    if isinstance(bare, ThreeWays | wrappers.FrameStackObservation):
        with pytest.raises(ecmem.InputError, match="cannot go in the file"):
            whole.export("policy.npz")
    else:
        np.testing.assert_allclose(exported_returns(whole, bare), live, rtol=1e-3)
    np.testing.assert_array_equal(ecmem.load_run("run", factory).evaluate(), live)
    warm = ecmem.train(factory, steps=0, init="run", **settings)
    np.testing.assert_allclose(warm.evaluate(), live, rtol=1e-4)

    # What the config says is what runs: at this rate, nothing more is learnt.
    fork = ecmem.resume("run", 160, factory, out="fork", learning_rate=1e-12, progress=False)
    before, after = (run.agent.algorithm.policy.packed().numpy() for run in (whole, fork))
    np.testing.assert_allclose(after, before, atol=1e-6)
    assert fork.agent.updates > whole.agent.updates

"""What holds for every line of the table of agents."""

import json
from pathlib import Path

import numpy as np
import pytest

import ecmem
from ecmem.agents.table import BUILT_IN
from tests.comparisons import assert_same_run
from tests.probes import STEER, TINY, UNEVEN, Steer, ThreeWays

pytestmark = pytest.mark.parametrize("name", BUILT_IN)

QUICK = TINY | {"learning_rate": 3e-3, "gamma": 0.8, "eval_every": 0, "progress": False}
RAINBOW = {"dueling": True, "noisy": True, "categorical": True, "value_min": -12, "value_max": 0}


def quick(name, everything_on):
    if name == "mfec":
        return {
            "wrappers": [ThreeWays],
            "gamma": 0.8,
            "num_envs": 1 + everything_on,
            "progress": False,
        }
    settings = QUICK | {"prioritized": everything_on}
    if "dqn" in name:
        settings |= {"wrappers": [ThreeWays], "epsilon_steps": 300}
    if everything_on:
        settings |= {"num_envs": 2, "reward_delay": 2}
        settings |= {"n_step": 3} if name in ("td3", "ddpg", "dqn", "emac") else {}
        settings |= {"embedding": "critic", "refresh_every": 90} if name == "emac" else {}
        settings |= RAINBOW if "dqn" in name else {}
    return settings


@pytest.mark.parametrize("plain", [True, False], ids=["plain", "everything on"])
def test_it_learns_and_is_traced_once(name, plain):
    settings = quick(name, not plain)
    run = ecmem.train(STEER, name, 2000, **settings)
    assert ecmem.train(STEER, name, 0, **settings).progress[0]["eval_return"] < -5
    assert run.progress[-1]["eval_return"] > -2
    if name == "mfec":
        return
    assert len(run.agent._round.traces) == 1
    assert len(run.agent._evaluate.function.traces) == 1
    assert (np.ptp(run.memory.priorities(run.memory.ids())) == 0) == plain


def test_it_resumes_exactly_and_its_config_survives(name):
    settings = quick(name, True) | {"memory_size": 150}
    settings |= {"train_every": 14} if "train_every" in settings else {}
    ecmem.train(UNEVEN, name, 163, out="run", **settings)
    resumed = ecmem.resume("run", 230, progress=False)
    whole = ecmem.train(config="run/config.json", progress=False)
    assert_same_run(resumed, whole)
    assert whole.config == json.loads(Path("run/config.json").read_text())
    assert whole.config["memory_size"] == 150


def test_fused_updates_equal_single_ones_and_move_every_saved_variable(name):
    if name == "mfec":
        pytest.skip("it has no network")
    env, rng = ThreeWays(Steer()) if "dqn" in name else Steer(), np.random.default_rng(0)
    fused, single = (
        ecmem.make_agent(name, env.observation_space, env.action_space, **TINY) for _ in range(2)
    )
    before = fused.state_dict()["weights"]
    env.action_space.seed(0)
    batch = {"obs": rng.normal(size=(160, 1))}
    batch["action"] = np.array([env.action_space.sample() for _ in range(160)])
    batch["target"] = rng.normal(size=(160, *fused.targets.rule.value_shape))
    batch["weight"] = np.tile(rng.random(32), 5)
    _, errors = fused.learn(batch)
    parts = [{key: rows[i : i + 32] for key, rows in batch.items()} for i in range(0, 160, 32)]
    np.testing.assert_allclose(
        errors, np.concatenate([single.learn(p)[1] for p in parts]), atol=1e-4
    )

    after, expected = fused.state_dict()["weights"], single.state_dict()["weights"]
    for key in after:
        assert not np.array_equal(after[key], before[key]), key
        if not key.startswith("target_"):  # these move once a round, toward its final weights
            np.testing.assert_allclose(after[key], expected[key], atol=1e-4, err_msg=key)
    inputs = next(iter(fused._round.traces.values())).variables
    assert len(inputs) == len(after)  # a checkpoint holds all that the updates touch

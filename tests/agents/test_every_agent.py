"""What holds for every line of the table of agents."""

import copy
import gc
import shutil
import weakref
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import ecmem
from ecmem.agents.gail import GAIL
from ecmem.agents.table import BUILT_IN, resolve
from ecmem.networks.xla import Compiled, Fused
from tests.comparisons import snapshot
from tests.probes import STEER, TINY, UNEVEN, ThreeWays, steering

DISCRETE = ("dqn", "em-dqn", "apex-dqn", "dqfd", "mfec", "nec")
RAINBOW = {"dueling": True, "noisy": True, "categorical": True, "value_min": -12, "value_max": 0}
SMALL = TINY | {"learning_rate": 3e-3, "epsilon_steps": 300, "model_hidden": (32,), "lookahead": 4}
SMALL |= {"rollouts": 30, "policy_steps": 5, "pretrain_updates": 20, "discriminator_hidden": (32,)}
OWN = {
    "mfec": {"epsilon": 0.2, "neighbours": 3},
    "nec": {"epsilon": 0.2},
    "em-td3": {"novelty": 0.5},
    "ppo": {"train_every": 100, "batch_size": 50},
    "me-trpo": {"train_every": 200},
    "dqn": RAINBOW,
    "em-dqn": RAINBOW,
    "emac": {"embedding": "critic", "refresh_every": 90},
}
EVERYTHING = {"prioritized": True, "n_step": 3}


def quick(name, everything_on=True):
    own = SMALL | (EVERYTHING | OWN.get(name, {}) if everything_on else {"prioritized": False})
    kind = resolve(name)[0]
    settings = {key: value for key, value in own.items() if key in kind.setting_names()}
    settings |= {"gamma": 0.8, "eval_every": 0, "workers": 0, "progress": False}
    settings |= {"wrappers": [ThreeWays]} if name in DISCRETE else {}
    if kind.needs_data:
        steering(discrete=name in DISCRETE).save("data.pkl")
        settings |= {"data": "data.pkl"}
    if "offline_steps" in kind.setting_names():
        del settings["warmup_steps"]
    elif everything_on:
        settings |= {"num_envs": 2} | ({} if "lookahead" in settings else {"reward_delay": 2})
    return settings


def state_of(run):
    return copy.deepcopy((run.agent.state_dict(), snapshot(run.memory), run.episodes))


def every(names, thorough):
    return [pytest.param(x, marks=[pytest.mark.thorough] * thorough(x)) for x in names]


# One of each family is always tested, and `make test-all` tests them all.
ALWAYS = ("em-td3", "em-dqn", "mfec", "nec", "ppo", "rs-mpc", "vem", "sqil", "ddpgfd")


@pytest.mark.parametrize("name", every(BUILT_IN, lambda name: name not in ALWAYS))
def test_it_learns_is_traced_once_resumes_exactly_and_its_config_survives(name, monkeypatch):
    settings, traced, trace, states = quick(name), [], Compiled._trace, {}
    settings |= {"memory_size": 500, "eval_every": 700, "checkpoint_every": 563}

    def keep(run, row):
        if row["step"] == 700:
            states[700] = state_of(run)
            shutil.copytree("run", "stopped")  # with its checkpoint from mid-episode

    monkeypatch.setattr(Compiled, "shared", {})
    monkeypatch.setattr(Compiled, "_trace", lambda *given: traced.append(given[0]) or trace(*given))
    whole = ecmem.train(STEER, name, 2100, out="run", on_evaluation=keep, **settings)
    assert whole.progress[-1]["eval_return"] > -2  # chance scores -8
    assert len(traced) == len(set(traced)) >= (name != "mfec")

    changes = {"steps": 700, "eval_episodes": 0}
    resumed = ecmem.resume("stopped", progress=False, **changes)
    assert "from step 563" in Path("stopped/log.txt").read_text()
    np.testing.assert_equal(state_of(resumed), states[700])
    assert resumed.config == whole.config | changes


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", [x for x in BUILT_IN if "prioritized" in resolve(x)[0].setting_names()]
)
def test_it_learns_with_no_option_on(name):
    run = ecmem.train(STEER, name, 2000, **quick(name, everything_on=False))
    assert run.progress[-1]["eval_return"] > -2
    assert np.ptp(run.memory.priorities(run.memory.ids())) == 0


FAMILIES = ("em-td3",)


@pytest.mark.parametrize(
    "name", every([x for x in BUILT_IN if x != "mfec"], lambda x: x not in FAMILIES)
)
def test_fused_updates_equal_single_ones_and_touch_only_what_is_saved(name, monkeypatch):
    calls, call = {}, Fused.__call__
    monkeypatch.setattr(Fused, "__call__", lambda *a: calls.update({a[0]: a[1]}) or call(*a))
    # DQN's losses read its target network, which moves once a call, so that is held still.
    settings = quick(name) | {"eval_episodes": 0} | ({"tau": 1e-12} if "dqn" in name else {})
    agent = ecmem.train(UNEVEN, name, 320, **settings).agent
    monkeypatch.undo()
    assert calls
    for fused, batches in calls.items():
        before = agent.state_dict()
        count = min(len(batches["obs"]), 6)
        errors, after = (
            fused({k: v[:count] for k, v in batches.items()}, 1).errors,
            agent.state_dict(),
        )
        agent.load_state_dict(before)
        singles = [
            fused({k: v[i : i + 1] for k, v in batches.items()}, 1 + i) for i in range(count)
        ]
        np.testing.assert_allclose(errors, [x.errors[0] for x in singles], atol=1e-4)
        for key, expected in agent.state_dict()["weights"].items():
            if not key.startswith(("target_", "average_")):  # those move once a call
                np.testing.assert_allclose(
                    after["weights"][key], expected, atol=1e-4, rtol=1e-4, err_msg=key
                )
        saved = {id(x.handle) for x in (*agent.make.variables().values(), agent.make.rate)}
        for handles in fused.function._handles.values():
            assert set(map(id, handles)) <= saved


OTHERWISE = {"seed": 1, "learning_rate": 1e-3, "memory_size": 9999, "warmup_steps": 210}
OTHERWISE |= {"priority_alpha": 0.3, "priority_beta": 1, "novelty": 2, "observation_norm": False}
OTHERWISE |= {"redistribute": False, "n_step": 2, "horizon": 4, "blend": 0.1, "rise": 0.6}
OTHERWISE |= {"floor": False, "exploration_noise": 0.7, "epsilon": 0.5, "epsilon_steps": 9}


@pytest.mark.parametrize(
    "name", every([x for x in BUILT_IN if x != "mfec"], lambda x: x not in FAMILIES)
)
def test_a_run_on_an_earlier_run_s_compiled_code_equals_one_on_its_own(name, monkeypatch):
    settings = quick(name) | {"eval_episodes": 1}
    known = ["seed", *resolve(name)[0].setting_names()]
    other = settings | {key: value for key, value in OTHERWISE.items() if key in known}
    monkeypatch.setattr(Compiled, "shared", {})
    earlier = ecmem.train(UNEVEN, name, 420, **settings)
    before, count, memory = state_of(earlier), len(Compiled.shared), weakref.ref(earlier.memory)
    reusing = ecmem.train(UNEVEN, name, 420, **other)
    assert len(Compiled.shared) == count > 0
    np.testing.assert_equal(state_of(earlier), before)
    del earlier
    gc.collect()
    assert memory() is None

    Compiled.shared.clear()
    np.testing.assert_equal(state_of(reusing), state_of(ecmem.train(UNEVEN, name, 420, **other)))


class Doubled(GAIL):
    def score(self, rows):
        return 2 * super().score(rows)


@pytest.mark.thorough
def test_agents_with_equal_settings_and_other_mathematics_share_no_compiled_code(monkeypatch):
    """GAIL and AIRL have the same base and the same settings, and so does a user's subclass."""
    gail, defaults = resolve("gail")
    recipes = gail, resolve("airl")[0], gail._replace(reward=Doubled)
    env, data = gymnasium.make(STEER), steering(2)
    settings = defaults | {"hidden": (8,), "warmup_steps": 0, "train_every": 10, "batch_size": 4}

    def discriminator_loss(recipe):
        agent = recipe(env.observation_space, env.action_space, **settings)
        agent.take_data(data)
        for obs in np.linspace(0, 0.5, 10, dtype="f")[:, None]:
            agent.observe(obs, env.action_space.low, 0.0, obs, False, True)
        return agent.reward_learner.run_round()["discriminator_loss"]

    monkeypatch.setattr(Compiled, "shared", {})
    in_turn = [discriminator_loss(recipe) for recipe in recipes]
    for recipe, loss in zip(recipes[1:], in_turn[1:], strict=True):
        Compiled.shared.clear()
        assert discriminator_loss(recipe) == loss != in_turn[0]

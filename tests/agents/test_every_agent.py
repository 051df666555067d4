"""What holds for every line of the table of agents."""

import copy
import gc
import shutil
import weakref
from pathlib import Path

import numpy as np
import pytest

import ecmem
from ecmem.agents.table import BUILT_IN, resolve
from ecmem.networks.xla import Compiled, Fused
from tests.comparisons import snapshot
from tests.probes import STEER, TINY, UNEVEN, ThreeWays, steering

DISCRETE = ("dqn", "em-dqn", "sdqn", "em-sdqn", "apex-dqn", "dqfd", "mfec", "nec")
RAINBOW = {"dueling": True, "noisy": True, "categorical": True, "value_min": -16, "value_max": 0}
SMALL = TINY | {"learning_rate": 3e-3, "epsilon_steps": 300, "model_hidden": (32,), "lookahead": 4}
SMALL |= {"rollouts": 30, "policy_steps": 5, "pretrain_updates": 20, "discriminator_hidden": (32,)}
OWN = {
    "mfec": {"epsilon": 0.2, "neighbours": 3},
    "nec": {"epsilon": 0.2},
    "em-td3": {"novelty": 0.5},
    "ppo": {"train_every": 100, "batch_size": 50},
    "me-trpo": {"train_every": 200},
    "dqn": RAINBOW,
    "em-dqn": RAINBOW | {"noisy": False},  # whose noise dies out before credit is first fitted
    "emac": {"embedding": "critic", "refresh_every": 90},
}
EVERYTHING = {"prioritized": True, "n_step": 3}


def quick(name, everything_on=True):
    own = SMALL | (EVERYTHING | OWN.get(name, {}) if everything_on else {"prioritized": False})
    kind = resolve(name)
    settings = {key: value for key, value in own.items() if key in kind.settings}
    settings |= {"gamma": 0.8, "eval_every": 0, "workers": 0, "progress": False}
    if name in DISCRETE:
        settings["wrappers"] = [ThreeWays]
    if kind.needs_data:
        steering(discrete=name in DISCRETE).save("data.pkl")
        settings["data"] = "data.pkl"
    if "offline_steps" in kind.settings:
        del settings["warmup_steps"]
    elif everything_on and name != "regrets":
        settings["num_envs"] = 2
        if "lookahead" not in settings:  # a model cannot predict a delayed reward
            settings["reward_delay"] = 2
    return settings


def state_of(run):
    return copy.deepcopy((run.agent.state_dict(), snapshot(run.memory), run.episodes))


def marked(names, mark, but):
    return [pytest.param(name, marks=() if name in but else mark) for name in names]


# `make test` has these, and `make test-slow` the others.
ALWAYS = ("em-td3", "mfec", "ppo")


@pytest.mark.parametrize("name", marked(BUILT_IN, pytest.mark.slow, but=ALWAYS))
def test_it_learns_is_traced_once_resumes_exactly_and_its_config_survives(name, monkeypatch):
    settings = quick(name)
    traced = []
    compile_ = Compiled._compile
    states = {}
    settings |= {"memory_size": 500, "eval_every": 700, "checkpoint_every": 563}

    def keep(run, row):
        if row["step"] == 700:
            states[700] = state_of(run)
            shutil.copytree("run", "stopped")  # with its checkpoint from mid-episode

    def counted(compiled, *args, **kwargs):
        traced.append(compiled)
        return compile_(compiled, *args, **kwargs)

    monkeypatch.setattr(Compiled, "_compile", counted)
    whole = ecmem.train(STEER, name, 2100, out="run", on_evaluation=keep, **settings)
    assert whole.progress[-1]["eval_return"] > -2  # chance scores -8
    assert len(traced) == len(set(traced))
    assert bool(traced) == (name in WITH_NETWORKS)

    changes = {"steps": 700, "eval_episodes": 0}
    resumed = ecmem.resume("stopped", progress=False, **changes)
    assert "from step 563" in Path("stopped/log.txt").read_text()
    np.testing.assert_equal(state_of(resumed), states[700])
    assert resumed.config == whole.config | changes


@pytest.mark.thorough
@pytest.mark.parametrize("name", [x for x in BUILT_IN if "prioritized" in resolve(x).settings])
def test_it_learns_with_no_option_on(name):
    run = ecmem.train(STEER, name, 2000, **quick(name, everything_on=False))
    assert run.progress[-1]["eval_return"] > -2
    assert np.ptp(run.memory.priorities(run.memory.ids())) == 0


WITH_NETWORKS = [name for name in BUILT_IN if name not in ("mfec", "regrets")]


@pytest.mark.parametrize("name", marked(WITH_NETWORKS, pytest.mark.thorough, but=["em-td3"]))
def test_fused_updates_equal_single_ones_and_touch_only_what_is_saved(name, monkeypatch):
    calls = {}
    call = Fused.__call__
    monkeypatch.setattr(Fused, "__call__", lambda *a: calls.update({a[0]: a[1]}) or call(*a))
    # DQN's losses read its target network, which moves once a call, so that is held still.
    settings = quick(name)
    if "dqn" in name:
        settings["tau"] = 1e-12
    agent = ecmem.train(UNEVEN, name, 320, eval_episodes=0, **settings).agent
    monkeypatch.undo()
    assert calls
    for fused, batches in calls.items():
        before = agent.state_dict()
        count = min(len(batches["obs"]), 6)
        errors = fused({k: v[:count] for k, v in batches.items()}, 1).errors
        after = agent.state_dict()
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
        # The policy's lane reads copies of the critics, which each round takes from the saved ones.
        lanes = getattr(agent.updater, "lanes", None)
        copies = [x for copy in lanes._copies.values() for x in copy.variables] if lanes else []
        # A rate comes from the settings, or from the batch before each update.
        rates = agent.make.rate, getattr(agent.updater, "policy_rate", agent.make.rate)
        saved = {id(x.handle) for x in (*agent.make.variables().values(), *rates, *copies)}
        assert fused.function.traces
        for trace in fused.function.traces.values():
            assert set(map(id, trace.captured_inputs)) <= saved


def test_a_finished_run_s_compiled_code_does_not_keep_its_memory_alive():
    memory = weakref.ref(ecmem.train(UNEVEN, "em-td3", 320, **quick("em-td3")).memory)
    gc.collect()
    assert memory() is None

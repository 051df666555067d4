"""What holds for every line of the table of agents."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest

import ecmem
from ecmem.agents.table import BUILT_IN, resolve
from ecmem.networks.xla import Compiled, Fused
from tests.comparisons import snapshot
from tests.probes import STEER, TINY, UNEVEN, ThreeWays, steering

DISCRETE = ("dqn", "em-dqn", "apex-dqn", "dqfd", "mfec")
RAINBOW = {"dueling": True, "noisy": True, "categorical": True, "value_min": -12, "value_max": 0}
SMALL = TINY | {"learning_rate": 3e-3, "epsilon_steps": 300, "model_hidden": (32,), "lookahead": 4}
SMALL |= {"rollouts": 30, "policy_steps": 5, "pretrain_updates": 20, "discriminator_hidden": (32,)}
OWN = {
    "mfec": {"epsilon": 0.2, "neighbours": 3},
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


@pytest.mark.parametrize("name", BUILT_IN)
def test_it_learns_is_traced_once_resumes_exactly_and_its_config_survives(name, monkeypatch):
    settings, traced, trace = quick(name) | {"memory_size": 500}, [], Compiled._trace
    stopped = ecmem.train(STEER, name, 563, out="run", **settings | {"eval_episodes": 0})
    resumed, states = ecmem.resume("run", 700, progress=False), {}
    assert resumed.agent.updates > stopped.agent.updates > 0

    def keep(run, row):
        states[row["step"]] = state_of(run) if row["step"] == 700 else None

    monkeypatch.setattr(Compiled, "_trace", lambda *given: traced.append(given[0]) or trace(*given))
    more = {"steps": 2100, "eval_every": 700, "eval_episodes": 10, "progress": False}
    whole = ecmem.train(config="run/config.json", on_evaluation=keep, **more)
    np.testing.assert_equal(state_of(resumed), states[700])
    assert whole.progress[-1]["eval_return"] > -2  # chance scores -8
    assert len(traced) == len(set(traced)) >= (name != "mfec")
    saved = json.loads(Path("run/config.json").read_text())
    assert whole.config | {"progress": False} == saved | more


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", [x for x in BUILT_IN if "prioritized" in resolve(x)[0].setting_names()]
)
def test_it_learns_with_no_option_on(name):
    run = ecmem.train(STEER, name, 2000, **quick(name, everything_on=False))
    assert run.progress[-1]["eval_return"] > -2
    assert np.ptp(run.memory.priorities(run.memory.ids())) == 0


FAMILIES = ("em-td3", "dqn", "ppo", "bear", "gail")


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[] if x in FAMILIES else pytest.mark.thorough)
        for x in BUILT_IN
        if x != "mfec"
    ],
)
def test_fused_updates_equal_single_ones_and_touch_only_what_is_saved(name, monkeypatch):
    calls, call = {}, Fused.__call__
    monkeypatch.setattr(Fused, "__call__", lambda *a: calls.update({a[0]: a[1]}) or call(*a))
    # The categorical loss reads a target network, and those move once a call.
    settings = (
        quick(name) | {"eval_episodes": 0} | ({"categorical": False} if "dqn" in name else {})
    )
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
            if not key.startswith("target_"):
                np.testing.assert_allclose(
                    after["weights"][key], expected, atol=1e-4, rtol=1e-4, err_msg=key
                )
        saved = {id(variable) for variable in agent._variables().values()}
        for trace in fused.function.traces.values():
            assert {id(variable) for variable in trace.variables} <= saved

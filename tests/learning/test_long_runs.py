"""What keeps a continuous agent improving: its value scale, recent draws and annealing."""

import numpy as np
import pytest

import ecmem
from tests.probes import STEER, TINY, steering
from tests.twins import ACTIONS, OBSERVATIONS

QUIET = TINY | {"eval_episodes": 0, "progress": False, "history": False}


def test_the_value_scale_is_that_of_the_credit_and_not_of_a_late_payment():
    task = {"env_kwargs": {"length": 50}, "gamma": 0.5, "reward_delay": "episode"}
    run = ecmem.train(STEER, steps=2500, redistribute="even", **task, **QUIET | {"train_every": 10})
    targets = run.memory.get(run.memory.ids())["target"]
    # A payment is 25 times a value, so on the scale of the payments a value would be below 0.1.
    assert 1 < np.nanmean(np.abs(targets)) / run.agent.value_scale.online < 20


def saturation_cost_after(updates, warm_started=False, **settings):
    agent = ecmem.make_agent("em-td3", OBSERVATIONS, ACTIONS, **TINY, **settings)
    agent.updates = updates
    agent.exploration.warm_started = warm_started
    inputs = agent.algorithm.more_inputs({"target": np.zeros(32)}, 1)
    batch = {name: rows[0] for name, rows in inputs.items()}
    batch["obs"] = np.ones((32, 1), np.float32)
    loss, _ = agent.algorithm.policy_loss(batch)
    free, _ = agent.algorithm.policy_loss(batch | {"saturation_cost": 0.0})
    return float(loss - free) / np.mean(agent.algorithm.policy(batch["obs"]) ** 2)


@pytest.mark.parametrize(
    ("updates", "options", "cost"),
    [
        (0, {}, 5.0),
        (10_000, {}, 2.5),
        (10**6, {}, 0.5),
        (0, {"warm_started": True}, 0.5),
        (10**6, {"saturation_fades": False}, 5.0),
    ],
)
def test_the_saturation_cost_fades_to_a_tenth(updates, options, cost):
    found = saturation_cost_after(updates, saturation_cost=5.0, **options)
    assert found == pytest.approx(cost, rel=1e-2)


def share_of_newest(agent, newest=50):
    ids = np.concatenate([agent.draw(agent.experience)["id"] for _ in range(30)])
    return np.mean(ids >= agent.memory.ids()[-newest])


@pytest.mark.parametrize("name", ["td3", "em-td3"])
def test_half_of_an_agents_draws_are_of_its_recent_steps(name):
    agent = ecmem.train(STEER, name, 500, recent_steps=50, **QUIET).agent
    assert share_of_newest(agent) == pytest.approx(0.55, abs=0.05)


@pytest.mark.parametrize(("name", "steps"), [("td3", 40), ("brac", 100)])
def test_the_last_steps_of_given_data_are_not_favoured(name, steps):
    run = ecmem.train(STEER, name, steps, data=steering(50), recent_steps=50, **QUIET)
    assert share_of_newest(run.agent) == pytest.approx(50 / len(run.memory), abs=0.05)


@pytest.mark.parametrize(("step", "share"), [(200, 1), (800, 1 / 4), (5000, 1 / 5)])
def test_the_noise_falls_as_the_root_of_the_share(step, share):
    agent = ecmem.make_agent("em-td3", OBSERVATIONS, ACTIONS, anneal_after=200, **TINY)
    agent.steps = step
    actions = [agent.act(np.zeros(1, np.float32)) for _ in range(1000)]
    assert np.std(actions) == pytest.approx(0.2 * share**0.5, rel=0.08)


@pytest.mark.slow
def test_annealing_equals_a_schedule_that_spells_it_out():
    def actions(**settings):
        run = ecmem.train(STEER, steps=700, exploration_noise=0, **settings, **QUIET)
        return run.memory.get(run.memory.ids())["action"]

    def schedule(updates):
        step = 100 + 20 * (updates // 20 + 1)  # at which that update's round comes
        return 2e-3 * np.clip(120 / step, 0.2, 1)

    annealed = actions(anneal_after=120)
    np.testing.assert_allclose(annealed, actions(learning_rate=schedule), atol=1e-4)
    assert not np.allclose(annealed, actions(anneal_after=0), atol=1e-2)


@pytest.mark.slow
def test_recent_draws_and_annealing_resume_exactly_in_a_memory_that_evicts(tmp_path):
    settings = QUIET | {"recent_steps": 60, "anneal_after": 150, "memory_size": 200}
    whole = ecmem.train(STEER, steps=500, **settings)
    ecmem.train(STEER, steps=310, out=tmp_path / "run", **settings)
    resumed = ecmem.resume(tmp_path / "run", steps=500, progress=False)
    actions = [run.memory.get(run.memory.ids())["action"] for run in (whole, resumed)]
    np.testing.assert_array_equal(*actions)

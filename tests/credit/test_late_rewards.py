"""Credit on rewards as they really come: among costs and noise, at a lag, or not late at all."""

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.envs.wrappers import DelayReward
from experiments.credit import memories
from experiments.credit.memories import LATE, PROMPT, WHEELS, paid_by, umbrellas
from tests.credit.test_credit import assert_left_as_paid, correlation
from tests.probes import ROOT, Steer, played


@pytest.mark.parametrize("kind", LATE)
def test_credit_finds_what_earned(kind):
    pay, bar = LATE[kind]
    assert correlation(*paid_by(pay)) > bar


@pytest.mark.parametrize("kind", PROMPT)
def test_credit_leaves_alone(kind):
    assert_left_as_paid(paid_by(PROMPT[kind])[0])


@pytest.mark.parametrize("delay", [2, 3, 5])
def test_a_short_wait_in_episodes_that_are_all_alike_is_not_taken_for_a_lag(delay):
    rng = np.random.default_rng(0)
    env = DelayReward(Steer(), delay)
    memory = played(env, lambda x: np.float32(np.clip(rng.normal(4 - 5 * x, 0.5), 2, 6)), 100)
    credit = memory.redistribute()
    steps = memory.get(memory.ids())
    for ids in memory.trajectories():
        assert credit[ids[:delay]].sum() == pytest.approx(steps["reward"][ids[delay - 1]])


@pytest.mark.parametrize(("length", "lapses"), [(20, True), (200, False)])
def test_what_a_time_limit_leaves_unpaid_is_credited_only_if_it_is_little(length, lapses):
    memory = ecmem.EpisodicMemory(8000, memories.STATES, memories.PUSHES, seed=0)
    truth = []
    for obs, action, earned in memories.episodes(8000 // length, length, memories.product, 0):
        memory.add_episode(obs, action, np.r_[np.zeros(8), earned[:-8]], terminated=False)
        truth.append(np.r_[earned[:-8], np.zeros(8)] if lapses else earned)
    np.testing.assert_allclose(memory.redistribute(), np.concatenate(truth), atol=0.05)


def test_rewards_that_are_mostly_noise_are_told_from_ones_that_are_not():
    def is_noisy(pay):
        memory, _ = paid_by(pay, count=100)
        memory.redistribute()
        return memory.graph.credit.finding.noisy

    assert is_noisy(lambda r, a, rng: rng.choice([-1.0, 1.0], len(r)))
    assert not is_noisy(lambda r, a, rng: r + rng.normal(size=len(r)))
    assert is_noisy(PROMPT["a coin and costs"])
    assert not is_noisy(LATE["a lump and running costs"][0])


def test_noise_that_hides_a_late_payment_gives_way_to_its_mean():
    memory = umbrellas(lambda obs, rng: rng.choice([-1.0, 2.0], len(obs)))
    credit = memory.redistribute()
    rewards = memory.get(memory.ids())["reward"]
    returns = credit.reshape(-1, 10).sum(axis=1)
    np.testing.assert_allclose(returns, rewards[9::10] + 9 * 0.5, atol=0.8)
    assert "their mean stands for them" in str(memory.explain())
    memory.save("memory.pkl")
    np.testing.assert_array_equal(ecmem.load_memory("memory.pkl").redistribute(), credit)


@pytest.mark.parametrize(
    "signal", [lambda obs: 0.3 * obs[:, 5], lambda obs: np.where(obs[:, 5] == obs[:, 6], 0.3, 0)]
)
def test_a_faint_signal_among_noisy_rewards_is_kept(signal):
    memory = umbrellas(lambda obs, rng: signal(obs) + rng.choice([-1.0, 1.0], len(obs)))
    credit = memory.redistribute()
    steps = memory.get(memory.ids())
    running = ~steps["terminated"]
    slope = np.polyfit(signal(steps["obs"][running]), credit[running], 1)[0]
    assert slope == pytest.approx(1, abs=0.3)


def test_a_payment_by_the_clock_is_shared_though_its_step_tells_of_the_one_before():
    rng = np.random.default_rng(0)
    memory = played(DelayReward(Steer(), 2), lambda _: np.float32(rng.uniform(2, 6, 1)), 50)
    truth = -np.abs(memory.get(memory.ids())["next_obs"][:, 0])
    assert correlation(memory, truth) > 0.8


def test_steps_that_only_predict_a_cure_are_not_paid_for():
    memory = memories.cures()
    assert_left_as_paid(memory)
    assert "stays where it was paid" in memory.explain().reason


def test_nor_are_they_paid_for_where_the_cure_needs_a_narrow_band_of_health():
    assert_left_as_paid(memories.cures(lambda health, rng: 0 < health < 0.8))


@pytest.mark.parametrize(("effect", "moved"), [(0.3, True), (0.04, False)])
def test_what_actions_add_to_a_forecast_is_moved_unless_it_is_slight(effect, moved):
    memory, truth = memories.dosed(effect)
    credit = memory.redistribute()
    earlier = ~memory.get(memory.ids())["terminated"]
    if moved:
        np.testing.assert_allclose(credit[earlier], truth[earlier], atol=0.1)
    else:
        assert not credit[earlier].any()


def test_a_policy_that_is_predictable_does_not_make_prompt_rewards_look_late():
    """Episodes of Pendulum from a run of `em-td3`. Every third is unusual."""
    memory = ecmem.EpisodicMemory(9999, spaces.Box(-8, 8, (3,)), spaces.Box(-2, 2, (1,)))
    with np.load(ROOT / "tests/data/swings.npz") as stored:
        for obs, actions in zip(stored["obs"], stored["actions"], strict=True):
            cos, sin, speed = obs[:-1].T
            torque = actions.ravel()
            costs = np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
            memory.add_episode(obs, torque[:, None], -costs, False)
            assert_left_as_paid(memory)  # each fit holds out other episodes


@pytest.mark.parametrize("seed", [2, 6])
@pytest.mark.parametrize("wheel", WHEELS)
def test_a_prompt_reward_with_a_sharp_edge_is_not_taken_for_a_late_one(wheel, seed):
    assert_left_as_paid(memories.circling(*WHEELS[wheel], seed=seed))


def test_a_true_lag_is_found_where_states_change_smoothly():
    assert correlation(*memories.smooth_lag()) > 0.99

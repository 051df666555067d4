"""The column of credit: what it holds, and how it follows a memory that changes."""

import pickle

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.credit import fit, sampling
from ecmem.credit.features import StepFeatures
from ecmem.credit.segments import RewardModel, share_out
from ecmem.memory.redistribution import column
from experiments.credit import memories
from experiments.credit.memories import PUSHES, STATES, curved, delayed, episodes, paid
from tests.twins import constant


def rewards(memory):
    return memory.get(memory.ids())["reward"]


def correlation(memory, truth):
    return np.corrcoef(memory.redistribute(), truth)[0, 1]


def assert_left_as_paid(memory):
    np.testing.assert_array_equal(memory.redistribute(), rewards(memory))
    assert not memory.update_credit()["credit_in_use"]


@pytest.mark.parametrize("delay", [2, 20, 50, None], ids=["2", "20", "at the end", "irregular"])
def test_late_rewards_go_to_the_steps_that_earned_them(delay):
    memory, truth = delayed(delay)
    before = memory.get(memory.ids())
    credit = memory.redistribute()
    np.testing.assert_allclose(credit, truth, atol=0.1)
    after = memory.get(memory.ids())
    np.testing.assert_equal(after, before | {"credit": credit})
    for ids in memory.trajectories():
        assert credit[ids].sum() == pytest.approx(before["reward"][ids].sum())
    assert memory.update_credit()["credit_explained"] > 0.99


def test_a_reward_that_is_not_linear_is_found_too():
    assert correlation(*delayed(10, reward=curved, count=150)) > 0.95


def test_dense_rewards_stay_as_paid_even_where_many_are_zero():
    assert_left_as_paid(delayed(1)[0])
    assert_left_as_paid(delayed(1, reward=lambda obs, _: np.maximum(obs[:, 0], 0))[0])


def test_a_payment_for_the_best_step_goes_mostly_to_the_good_ones():
    """Right credit is the payment to be expected from a step's earnings, which is flat for most.

    Even that correlates with the earnings by only 0.61, so a fit of it cannot be held to 0.6.
    """
    memory, expected = memories.best_steps()
    _, earned = delayed(10, np.max)
    assert np.corrcoef(expected, earned)[0, 1] == pytest.approx(0.61, abs=0.01)
    assert correlation(memory, earned) > 0.5
    assert correlation(memory, expected) > 0.9


@pytest.mark.parametrize(
    "total", [lambda x: np.sin(x.sum()), lambda x: x[-1]], ids=["sine", "last"]
)
def test_a_reward_that_is_no_sum_over_steps_stays_as_paid(total):
    assert_left_as_paid(delayed(10, total)[0])


def test_pixels_are_read_through_a_projection():
    assert correlation(*memories.pixels()) > 0.95


@pytest.mark.parametrize("cost", [0, 0.9 / 100], ids=["fixed", "less when late"])
@pytest.mark.parametrize("limit", [20, 100])
def test_a_goal_s_reward_stays_on_the_step_that_reached_it(cost, limit):
    assert_left_as_paid(memories.corridor(cost, limit))


@pytest.mark.parametrize("seed", range(3))
def test_a_maze_s_goal_keeps_its_reward_though_every_way_there_is_alike(seed):
    pytest.importorskip("minigrid")
    assert_left_as_paid(memories.maze(seed))


def test_parts_of_a_dict_are_read_beside_an_image():
    space = spaces.Dict(state=STATES, image=spaces.Box(0, 255, (32, 32), np.uint8))

    def show(obs):
        return {"state": obs, "image": np.zeros((len(obs), 32, 32), np.uint8)}

    memory, truth = delayed(10, space=space, show=show)
    np.testing.assert_allclose(memory.redistribute(), truth, atol=0.1)


def test_staying_alive_is_credited_when_only_the_length_is_paid():
    memory, _ = memories.balancing()
    np.testing.assert_allclose(memory.redistribute(), 1, atol=0.1)


def test_targets_are_those_of_a_memory_that_was_paid_the_credit():
    memory, _ = delayed(10)
    twin, _ = delayed(10)
    twin.update(twin.ids(), reward=memory.redistribute())
    for each in (memory, twin):
        each.sweep(constant(3.0))
    for read in (
        lambda each: each.get(each.ids())["target"],
        lambda each: each.sample(99, n_step=4)["reward"],
        lambda each: each.sample_targets(99, constant(1.0))["target"],
    ):
        np.testing.assert_array_equal(read(memory), read(twin))


def add_in_turn(memory, streams, steps, look=lambda: None):
    """Unfinished episodes of several streams, a step of each in turn. Returns what they earned."""
    played = list(episodes(streams, steps + 7, seed=1))
    for t in range(steps):
        for stream, (obs, action, earned) in enumerate(played):
            step = obs[t], action[t], paid(earned, 10)[t], obs[t + 1]
            memory.add(*step, False, False, stream=stream)
            look()
    return np.stack([earned[:steps] for *_, earned in played], axis=1).ravel()


@pytest.mark.parametrize("method", [True, "curves"])
def test_steps_after_the_fit_are_predicted_and_then_settled_however_often_they_are_read(method):
    watched, _ = delayed(10)
    alone, _ = delayed(10)
    watched.redistribute(method)
    alone.redistribute(method)
    truth = add_in_turn(watched, 3, 25, look=lambda: watched.get([0]))
    add_in_turn(alone, 3, 25)
    new = watched.get(watched.ids()[-75:])
    np.testing.assert_allclose(new["credit"], truth, atol=0.1)
    assert new["credit"][:60].sum() == pytest.approx(new["reward"].sum())
    np.testing.assert_array_equal(new["credit"], alone.get(new["id"])["credit"])


def test_a_payment_is_not_heaped_on_what_eviction_has_left_of_its_segment():
    memory = ecmem.EpisodicMemory(3 * 997, STATES, PUSHES)
    truth = add_in_turn(memory, 3, 1005)
    np.testing.assert_allclose(memory.redistribute(), truth[-len(memory) :], atol=0.1)


def test_credit_follows_relabelled_rewards_and_gives_way_to_dense_ones():
    memory, truth = delayed(10)
    memory.redistribute()
    memory.update([19], reward=100.0)
    assert memory.get(range(10, 20))["credit"].sum() == pytest.approx(100)
    memory.update(memory.ids(), reward=truth)
    assert_left_as_paid(memory)


@pytest.mark.parametrize("method", [True, "even", "interactions"])
def test_a_saved_memory_goes_on_exactly(method):
    memory, _ = delayed(10)
    memory.redistribute(method)
    add_in_turn(memory, 1, 15)
    memory.save("memory.pkl")
    copies = [ecmem.load_memory("memory.pkl"), pickle.loads(pickle.dumps(memory)), memory]
    for each in copies:
        add_in_turn(each, 2, 15)
    for read in (
        lambda each: each.get(each.ids()),
        lambda each: each.update_credit(method),
        lambda each: str(each.explain()),
        lambda each: each.redistribute(method),
    ):
        first, *others = map(read, copies)
        np.testing.assert_equal(others, [first, first])


def test_a_refit_reads_no_more_steps_of_a_larger_memory(monkeypatch):
    monkeypatch.setattr(sampling, "FIT_STEPS", 1000)
    monkeypatch.setattr(fit, "SAMPLE_STEPS", 500)
    monkeypatch.setattr(column, "_REFRESHED_STEPS", 2000)
    read = []
    compute = StepFeatures.__call__

    def counted(features, inputs, terminated):
        read.append(len(terminated))
        return compute(features, inputs, terminated)

    monkeypatch.setattr(StepFeatures, "__call__", counted)
    totals = []
    for count in (50, 200):
        memory, truth = delayed(10, count=count)
        memory.redistribute()
        read.clear()
        np.testing.assert_allclose(memory.redistribute(), truth, atol=0.2)
        totals.append(sum(read))
    assert totals[0] == totals[1]


def test_prompt_rewards_are_fitted_only_when_the_memory_has_doubled(monkeypatch):
    sizes = []

    def counted(source, *arguments):
        sizes.append(len(source))
        return fit.fit_credit(source, *arguments)

    monkeypatch.setattr(column, "fit_credit", counted)
    memory = ecmem.EpisodicMemory(16_000, STATES, PUSHES)
    for obs, action, earned in episodes(320):
        memory.add_episode(obs, action, earned, False)
        memory.update_credit()
    assert sizes == [1000, 2000, 4000, 8000, 16_000]


def test_a_remainder_is_shared_evenly_but_for_an_ending():
    credit = share_out(
        RewardModel(np.zeros(0), ending=3.0),
        np.array([1.0, 2, 0, 0, 5, 6, 0.3]),
        sizes=np.array([2, 2, 2, 1]),
        payments=np.array([5, 8, np.nan, 0.1]),
        terminated=np.array([False, True, False, False]),
    )
    assert credit.tolist() == [2, 3, 2, 6, 5, 6, 0.1]


def test_an_empty_memory_has_no_credit_and_a_column_of_that_name_is_not_overwritten():
    assert ecmem.EpisodicMemory(5, STATES, PUSHES).redistribute().shape == (0,)
    with pytest.raises(ecmem.InputError, match="rename your own"):
        ecmem.EpisodicMemory(5, STATES, PUSHES, columns={"credit": float}).redistribute()

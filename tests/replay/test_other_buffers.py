import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import ecmem
from ecmem import replay
from tests.probes import TINY, Reach, played
from tests.twins import ACTIONS, OBSERVATIONS, counting_memory


@given(st.lists(st.integers(0, 5), min_size=1, max_size=13), st.data())
def test_segment_trees_equal_slices(values, data):
    sums, least = replay.SumSegmentTree(len(values)), replay.MinSegmentTree(len(values))
    sums[np.arange(len(values))] = values
    for index, value in enumerate(values):
        least[index] = value - 2
    start, end = (data.draw(st.integers(-len(values), len(values))) for _ in range(2))
    assert sums.sum(start, end) == sum(values[start:end])
    assert least.min(start, end) == min(values[start:end], default=np.inf) - 2
    assert sums.sum([0, start]).tolist() == [sum(values), sum(values[start:])]
    assert (sums[-1], least.min()) == (values[-1], min(values) - 2)
    if total := sum(values):
        owners = np.repeat(np.arange(len(values)), values).tolist()
        assert sums.find_prefixsum_idx(np.arange(total)).tolist() == owners
        assert sums.find_prefixsum_idx(total) == owners[-1]


def test_a_tree_refuses_bad_input_whole():
    tree = replay.SumSegmentTree(3)
    for index, value, error in [
        ([0, 3], 1, IndexError),
        ([0, 1], [1, -1], ValueError),
        (0.5, 1, ValueError),
    ]:
        with pytest.raises(error):
            tree[index] = value
    with pytest.raises(ecmem.InputError, match="positive total"):
        tree.find_prefixsum_idx(0)


@pytest.mark.parametrize("method", ["running", "bounds"])
def test_normalising_and_back(method):
    space = spaces.Dict(
        at=spaces.Box(np.float32([0, 5]), np.float32([40, 5])), room=spaces.Discrete(3)
    )
    memory = ecmem.EpisodicMemory(50, space, ACTIONS)
    view = replay.Normalized(memory, obs=method, reward="running")
    for first in (0, 20):
        seen = {"at": np.c_[first + np.arange(21), np.full(21, 5)], "room": [2] * 21}
        memory.add_episode(seen, np.zeros((20, 1)), first + np.arange(20), False)
        view.sample(1)
    raw, counts = memory.get(memory.ids()), np.arange(40)
    batch, (shift, scale) = (
        view.normalize(raw),
        (19.5, counts.std()) if method == "running" else (0, 40),
    )
    np.testing.assert_allclose(
        batch["next_obs"]["at"], np.c_[(counts + 1 - shift) / scale, 0 * counts], 1e-5
    )
    np.testing.assert_allclose(batch["reward"], counts / counts.std(), 1e-5)
    np.testing.assert_array_equal(batch["obs"]["room"], 2)
    np.testing.assert_allclose(view.denormalize(batch)["obs"]["at"], raw["obs"]["at"], atol=1e-4)
    with pytest.raises(ecmem.InputError, match="infinite bounds"):
        replay.Normalized(counting_memory([1]), obs="bounds")


def test_two_way_priorities_follow_updates_and_eviction():
    memory = counting_memory([3], capacity=3, alpha=1)
    memory.sample(1, inverse=True)
    memory.update_priorities([0, 1, 2], [9, 1, 4])
    memory.add([0], [0], 0, [1], True, False)  # inherits 4
    batch = memory.sample(6000, inverse=True, beta=1)
    np.testing.assert_allclose(np.bincount(batch["id"]), [0, 4000, 1000, 1000], rtol=0.1)
    np.testing.assert_allclose(batch["weight"], np.where(batch["id"] == 1, 0.25, 1))


@pytest.mark.parametrize("prioritized", [False, True])
def test_a_draw_without_repeats_has_the_chances_that_its_weights_say(prioritized):
    memory, counts, weights = counting_memory([6], alpha=1), np.zeros(6), np.zeros(6)
    memory.update_priorities(range(6), [1, 1000, 2, 1, 30, 4])
    for _ in range(1500):
        batch = memory.sample(3, prioritized=prioritized, beta=1, replace=False)
        counts[batch["id"]] += 1
        weights[batch["id"]] = batch["weight"]
    assert counts.sum() == 4500
    chances = np.array([1, 8, 2, 1, 8, 4]) / 8 if prioritized else np.full(6, 0.5)
    np.testing.assert_allclose(counts / 1500, chances, atol=0.04)
    np.testing.assert_allclose(weights, chances.min() / chances)
    assert sorted(memory.sample(6, prioritized=prioritized, replace=False)["id"]) == list(range(6))
    with pytest.raises(ecmem.InputError, match="7 steps without repeats from 6"):
        memory.sample(7, prioritized=prioritized, replace=False)


def test_demonstrations_stay_are_flagged_and_get_their_bonus():
    options = {"gamma": 0.5, "alpha": 1}
    memory, shown = (
        counting_memory([], capacity=2, **options),
        counting_memory([3], reward=8, **options),
    )
    buffer = replay.DemonstrationBuffer(memory, shown, bonus=2)
    assert buffer.sample(4, prioritized=True)["demo"].all()
    buffer.add_episode(np.arange(10.0)[:, None], np.zeros((9, 1)), np.ones(9), True)
    batch = buffer.sample(5, n_step=2, replace=False)
    rows = zip(*(batch[key].tolist() for key in ("id", "demo", "reward", "next_id")), strict=True)
    assert sorted(rows) == [
        (-4, 1, 8, -1),
        (-3, 1, 12, -1),
        (-2, 1, 12, -4),
        (7, 0, 1.5, -1),
        (8, 0, 1, -1),
    ]
    buffer.update_priorities(batch["id"], np.ones(5))
    batch = buffer.sample(5500, prioritized=True, beta=1)
    assert batch["demo"].mean() == pytest.approx(9 / 11, abs=0.02)
    np.testing.assert_allclose(batch["weight"], np.where(batch["demo"], 1 / 3, 1))
    assert len(set(buffer.sample(5, prioritized=True, replace=False)["id"])) == 5


def test_an_episode_buffer_commits_and_evicts_whole_episodes_and_stacks_on_reading():
    space = spaces.Dict(embedding=OBSERVATIONS, state=spaces.Discrete(99))
    buffer = replay.EpisodeBuffer(7, space, ACTIONS, stack=3, columns={"note": int})
    sizes = []
    for first, length in [(10, 3), (20, 4), (30, 2)]:
        for t in range(first, first + length):
            seen = [{"embedding": [x], "state": x} for x in (t, t + 1)]
            buffer.add(seen[0], [0], 0, seen[1], t == first + length - 1, False, note=-t)
            sizes.append(len(buffer))
    assert sizes == [0, 0, 3, 3, 3, 3, 7, 7, 6]
    assert [ids.tolist() for ids in buffer.episodes()] == [[3, 4, 5, 6], [7, 8]]
    assert set(buffer.sample(200)["id"]) == set(range(3, 9))
    batch = buffer.get([6, 7, 8])
    assert (
        batch["obs"]["state"].tolist()
        == (-batch["note"]).tolist()
        == [[21, 22, 23], [30, 30, 30], [30, 30, 31]]
    )
    assert batch["next_obs"]["embedding"][..., 0].tolist() == [
        [22, 23, 24],
        [30, 30, 31],
        [30, 31, 32],
    ]
    with pytest.raises(KeyError, match="with its episode"):
        buffer.get([2])


def test_a_rollout_s_advantages_are_gae_s_in_each_stream():
    buffer = replay.RolloutBuffer(4, OBSERVATIONS, ACTIONS, gamma=0.5, gae_lambda=0.5)
    buffer.add([1], [0], 1, [2], False, False, stream=0, log_prob=-1)
    buffer.add([8], [0], 2, [4], False, True, stream=1)
    buffer.add([2], [0], 6, [9], True, False, stream=0)
    buffer.add([6], [0], 0, [2], False, False, stream=1)
    with pytest.raises(ecmem.InputError, match="finish it first"):
        buffer.add([2], [0], 0, [3], False, False, stream=1)
    batch = buffer.finish(lambda obs: obs[:, 0])
    assert batch["advantage"].tolist() == [1 + 0.25 * 4, -4, 4, -5]
    assert (batch["target"].tolist(), batch["log_prob"][0], len(buffer)) == ([3, 4, 6, 1], -1, 0)
    assert sorted(np.concatenate([part["id"] for part in buffer.minibatches(batch, 3)])) == [
        0,
        1,
        2,
        3,
    ]


@pytest.mark.parametrize("n_step", [1, 3])
def test_hindsight_draws_goals_from_a_step_s_own_future(n_step):
    env = Reach(ends=False)
    memory = played(env, lambda obs: np.float32([1, 1]), 3)
    stored = memory.get(memory.ids())
    batch = replay.Hindsight(env, share=0.7).sample(memory, 3000, n_step=n_step)
    assert batch["relabelled"].mean() == pytest.approx(0.7, abs=0.04)
    goals, own = batch["obs"]["desired_goal"], stored["obs"]["desired_goal"][batch["id"]]
    np.testing.assert_array_equal((goals != own).any(axis=1), batch["relabelled"])
    np.testing.assert_array_equal(goals, batch["next_obs"]["desired_goal"])
    for row in np.flatnonzero(batch["relabelled"])[:200]:
        step = batch["id"][row]
        future = stored["next_obs"]["achieved_goal"][step : step - step % 10 + 10]
        assert (future == goals[row]).all(axis=1).any()
        rewards = env.compute_reward(future[:n_step], goals[row], {})
        assert batch["reward"][row] == pytest.approx(rewards @ 0.99 ** np.arange(len(rewards)))
    np.testing.assert_equal(memory.get(memory.ids()), stored)


def test_a_relabelled_step_ends_where_the_environment_says():
    env = Reach()
    batch = replay.Hindsight(env, share=1).sample(played(env, lambda _: np.float32([1, 0]), 3), 99)
    np.testing.assert_array_equal(batch["terminated"], batch["reward"] == 0)
    assert set(batch["discount"]) == {0, 0.99}
    with pytest.raises(ecmem.InputError, match="goal environment"):
        replay.Hindsight(gymnasium.make("Pendulum-v1"))


# The default td3 explores enough to find some goals by itself.
PLAIN = {
    "exploration_noise": 0.1,
    "target_policy": True,
    "policy_smoothing": 0.0,
    "policy_critic": "first",
    "pessimism": 0.0,
    "saturation_cost": 0.001,
    "prioritized": True,
    "policy_average": 0,
}


@pytest.mark.parametrize(
    ("name", "hindsight", "defaults"),
    [("td3", True, PLAIN), ("td3", False, PLAIN), ("em-td3", True, {})],
)
@pytest.mark.slow
def test_only_with_hindsight_are_far_goals_reached(name, hindsight, defaults):
    settings = TINY | {"gamma": 0.9, "eval_episodes": 30, "hindsight": hindsight, "progress": False}
    settings |= defaults
    success = ecmem.train(Reach, name, 3000, **settings).progress[-1]["eval_info_is_success"]
    assert success > 0.8 if hindsight else success < 0.4

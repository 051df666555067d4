import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import ecmem
from tests.memory.draws import assert_drawn_by
from tests.twins import constant, counting_memory, histories, play


@pytest.mark.parametrize("alpha", [0, 0.6, 1])
@pytest.mark.parametrize("beta", [0, 0.4, 1])
def test_draws_follow_priorities_and_weights_follow_the_true_chance(alpha, beta):
    memory = counting_memory([9], capacity=7, alpha=alpha)
    priorities = np.arange(1.0, 8)
    memory.update_priorities(memory.ids(), priorities)
    batch = memory.sample(20_000, prioritized=True, beta=beta)
    assert_drawn_by(batch["id"] - 2, priorities**alpha)
    np.testing.assert_allclose(batch["weight"], priorities[batch["id"] - 2] ** (-alpha * beta))


def test_uniform_draws_ignore_priorities():
    memory = counting_memory([5])
    memory.update_priorities([0], [100])
    batch = memory.sample(5000)
    assert_drawn_by(batch["id"], np.ones(5))
    assert (batch["weight"] == 1).all()


@pytest.mark.parametrize("prioritized", [False, True])
def test_an_empty_memory_says_so(prioritized):
    memory = counting_memory([2])
    memory.update_priorities([0], [3])
    memory.clear()
    with pytest.raises(ecmem.InputError, match="empty"):
        memory.sample(1, prioritized=prioritized)
    with pytest.raises(ecmem.InputError, match="empty"):
        memory.sample_targets(1, constant(0), prioritized=prioritized)
    new = memory.add([0], [0], 0, [0], True, False)
    assert set(memory.sample(20, prioritized=prioritized)["id"]) == {new}


def test_three_steps_ahead_stop_at_a_time_limit():
    batch = counting_memory([4], gamma=0.5).sample(200, n_step=3)
    _, rows = np.unique(batch["id"], return_index=True)
    assert batch["next_obs"][rows, 0].tolist() == [3, 4, 4, 4]
    assert batch["discount"][rows].tolist() == [0.125, 0.125, 0.25, 0.5]


@given(histories, st.integers(1, 6))
def test_n_step_returns_match_the_slow_twin(history, n_step):
    memory, slow = play(history)
    batch = memory.sample(20, n_step=n_step)
    for row, step_id in enumerate(batch["id"]):
        chain = slow.onward(slow.steps[step_id])[:n_step]
        reward = sum(slow.gamma**k * step["reward"] for k, step in enumerate(chain))
        assert batch["reward"][row] == reward
        assert batch["next_obs"][row].tolist() == chain[-1]["next_obs"]
        discount = 0 if chain[-1]["terminated"] else slow.gamma ** len(chain)
        assert batch["discount"][row] == discount


@given(histories, st.sampled_from([None, 3]))
def test_the_next_action_is_the_one_taken_at_the_next_observation(history, n_step):
    memory, slow = play(history)
    batch = memory.sample(20, n_step=n_step, next_action=True)
    expected = [slow.steps[i]["action"] if i >= 0 else [0] for i in batch["next_id"]]
    assert batch["next_action"].tolist() == expected


@given(histories, st.integers(1, 6), st.booleans())
def test_sequences_follow_links_and_stop_at_ends_and_at_the_write_head(
    history, length, prioritized
):
    memory, slow = play(history)
    batch = memory.sample_sequences(8, length, prioritized=prioritized)
    for row, first in enumerate(batch["id"][:, 0]):
        chain = slow.onward(slow.steps[first])[:length]
        missing = length - len(chain)
        assert batch["valid"][row].tolist() == [True] * len(chain) + [False] * missing
        for key, blank in [("id", -1), ("reward", 0), ("next_obs", [0]), ("terminated", False)]:
            assert batch[key][row].tolist() == [step[key] for step in chain] + [blank] * missing


def test_sequences_of_dict_observations_keep_their_shapes():
    space = spaces.Dict(at=spaces.Box(0, 9, (2,)))
    memory = ecmem.EpisodicMemory(9, space, spaces.Discrete(2))
    memory.add_episode({"at": np.ones((4, 2))}, [0, 1, 0], [0, 0, 0], True)
    assert memory.sample_sequences(5, 2)["obs"]["at"].shape == (5, 2, 2)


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
    memory = counting_memory([6], alpha=1)
    counts = np.zeros(6)
    weights = np.zeros(6)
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


@pytest.mark.parametrize(
    ("recent", "chances"), [(4, [1 / 7] * 3 + [1 / 7 + 1 / 4] * 4), (7, [1] * 7), (99, [1] * 7)]
)
def test_half_of_the_draws_are_of_recent_steps_across_the_end_of_the_ring(recent, chances):
    batch = counting_memory([9], capacity=7).sample(20_000, recent=recent)
    assert_drawn_by(batch["id"] - 2, chances)
    assert_drawn_by(batch["id"][:2000] - 2, chances)  # any slice is a fair batch


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"recent": -1}, "recent"),
        ({"recent": 2, "prioritized": True}, "give only one"),
        ({"recent": 2, "replace": False}, "twice"),
    ],
)
def test_recent_is_refused_where_it_could_not_be_honoured(options, cause):
    with pytest.raises(ecmem.InputError, match=cause):
        counting_memory([9]).sample(3, **options)

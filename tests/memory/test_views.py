import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

import ecmem
from tests.comparisons import snapshot
from tests.twins import counting_memory, histories, one_value, play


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


@given(histories, st.booleans())
def test_a_triple_is_a_linked_pair_and_a_step_apart_from_both(history, swap):
    memory, slow = play(history)
    pairs = {(step["id"], step["next_id"]) for step in slow.live() if step["next_id"] >= 0}

    def apart(pair):
        return set(memory.ids()) - {i for other in pairs if set(other) & set(pair) for i in other}

    if not any(map(apart, pairs)):
        with pytest.raises(ecmem.InputError, match="a triple needs"):
            memory.sample_triples(10, swap=swap)
        return
    triples = memory.sample_triples(10, swap=swap)
    roles = [triples[role]["id"] for role in ("anchor", "positive", "negative")]
    assert triples["swapped"].sum() == 5 * swap
    for anchor, positive, negative, swapped in zip(*roles, triples["swapped"], strict=True):
        pair = (positive, anchor) if swapped else (anchor, positive)
        assert pair in pairs
        assert negative in apart(pair)
    counts = [[np.sum(ids == i) for ids in roles] for i in memory.ids()]
    assert snapshot(memory)["served"].tolist() == counts


def test_anchors_and_negatives_are_uniform():
    triples = counting_memory([6, 1, 1, 1, 1, 1, 1, 1]).sample_triples(20_000)
    anchors, negatives = triples["anchor"]["id"], triples["negative"]["id"]
    assert chisquare(np.bincount(anchors)).pvalue > 1e-3
    assert chisquare(np.delete(np.bincount(negatives[anchors == 2]), [1, 2, 3, 4])).pvalue > 1e-3


def test_counts_are_saved_and_start_at_zero_in_a_reused_slot():
    memory = counting_memory([8], capacity=8)
    memory.sample_triples(100)
    memory.save("memory.pkl")
    memory = ecmem.load_memory("memory.pkl")
    assert snapshot(memory)["served"].sum() == 300
    assert not memory.get([memory.add([0], [0], 0, [0], True, False)])["served"].any()


@given(histories)
def test_values_are_set_beside_targets_and_monte_carlo_returns(history):
    memory, slow = play(history)
    memory.sweep(one_value)
    table, batch = memory.compare_values(lambda steps: 2 * steps["reward"]), snapshot(memory)
    np.testing.assert_array_equal(table["value"], 2 * batch["reward"])
    for key in ("id", "target", "mc_return"):
        np.testing.assert_array_equal(table[key], batch[key])
    assert table["complete"].tolist() == [slow.onward(s)[-1]["terminated"] for s in slow.live()]

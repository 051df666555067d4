"""A learner of one's own gets, through public calls, all that the agents get."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecmem
from ecmem.core.batches import STEP
from ecmem.replay import Hindsight
from tests.comparisons import assert_same_memory
from tests.probes import Reach, played
from tests.twins import (
    ACTIONS,
    OBSERVATIONS,
    counting_memory,
    histories,
    one_value,
    play,
    two_values,
)


def targets(memory):
    return memory.get(memory.ids())["target"]


@given(histories, st.sampled_from(["one-step", "max", "lean"]))
def test_columns_of_values_are_swept_apart(history, rule):
    memory, each = play(history)[0], []
    for column in (0, 1):
        memory.sweep(lambda obs, column=column: two_values(obs)[:, column], rule=rule)
        each.append(targets(memory))
    memory.sweep(two_values, rule=rule)
    np.testing.assert_array_equal(targets(memory).reshape(-1, 2), np.transpose(each))


def test_a_value_function_may_cut_traces_by_the_next_action_and_add_a_bonus():
    memory = ecmem.EpisodicMemory(9, OBSERVATIONS, ACTIONS, gamma=0.5)
    memory.add_episode([[0], [1], [2], [3]], [[1], [0], [1]], [0, 0, 8], True)

    def estimate(next_obs, next_action):
        return ecmem.Estimates(np.ones(len(next_obs)), next_action[:, 0], np.full(len(next_obs), 2))

    memory.sweep(estimate)
    assert targets(memory).tolist() == [0.5 * 1, 0.5 * (8 + 2), 8]
    assert set(memory.sample_targets(99, estimate)["target"]) == {0.5, 5, 8}


def test_a_rule_sees_the_columns_of_its_steps_and_relabelled_rewards_stay_stored():
    memory = counting_memory([3, 2])
    memory.add_column("mark", float)
    memory.update(memory.ids(), mark=10.0 * memory.ids())
    options = {"rule": lambda r, c, v, steps: r + steps["mark"], "relabel": lambda _, b: b["id"]}
    memory.sweep(one_value, **options)
    assert targets(memory).tolist() == [0, 11, 22, 33, 44]
    rows = memory.sample_targets(20, one_value, **options)
    np.testing.assert_array_equal(rows["target"], 11 * rows["id"])
    assert set(memory.get(memory.ids())["reward"]) == {1}


def test_hindsight_goals_are_swept_back_along_their_windows():
    env = Reach()
    memory = played(env, lambda obs: np.float32([1, 0]), 5)
    rows = memory.sample_targets(
        200,
        lambda obs: np.full(len(obs["achieved_goal"]), -50.0),
        hindsight=Hindsight(env, share=1),
    )
    to_go = np.round((rows["obs"]["desired_goal"] - rows["next_obs"]["achieved_goal"])[:, 0] / 0.3)
    reached = rows["target"] > -40  # the others' windows end before their goals
    assert np.count_nonzero(reached & (to_go > 2)) > 10
    np.testing.assert_allclose(rows["target"][reached], -(1 - 0.99 ** to_go[reached]) / 0.01)


@given(st.integers(1, 12), st.integers(0, 99))
def test_a_vector_step_is_stored_as_its_rows_would_be_one_by_one(capacity, seed):
    rng, (whole, single) = (
        np.random.default_rng(seed),
        [counting_memory([], capacity) for _ in "ab"],
    )
    at = np.zeros((3, 1))
    for _ in range(6):
        streams = rng.permutation(3)[: rng.integers(1, 4)]
        count, obs = len(streams), at[streams] + (rng.random((len(streams), 1)) < 0.2)
        at[streams] = rng.random((count, 1))
        step = (
            obs,
            rng.random((count, 1)),
            rng.random(count),
            at[streams],
            *(rng.random((2, count)) < 0.2),
        )
        ids = [single.add(*row, stream=stream) for stream, *row in zip(streams, *step, strict=True)]
        assert whole.add_batch(*step, streams=streams).tolist() == ids
        assert_same_memory(whole, single)


def test_a_vector_step_with_one_bad_row_stores_none():
    memory, rows = counting_memory([]), np.zeros((2, 1))
    with pytest.raises(ecmem.InputError, match="reward holds nan in row 1"):
        memory.add_batch(rows, rows, [0, np.nan], rows, [0, 0], [0, 0])
    with pytest.raises(ecmem.InputError, match="2 different streams"):
        memory.add_batch(rows, rows, [0, 0], rows, [0, 0], [0, 0], streams=[1, 1])
    assert not len(memory)


@pytest.mark.parametrize("capacity", [7, 40, 999])
def test_runs_of_several_streams_are_stored_as_single_steps_are(capacity):
    rng, places = np.random.default_rng(capacity), [0, 100, 200]
    single, runs = (ecmem.EpisodicMemory(capacity, OBSERVATIONS, ACTIONS) for _ in range(2))
    for _ in range(12):
        streams, rows = rng.integers(3, size=rng.integers(1, 15)).tolist(), []
        places[0] += int(rng.random() < 0.3)  # a reset that no flag tells of
        for stream in streams:
            places[stream] += 1
            rows.append(
                ([places[stream] - 1], [0], rng.normal(), [places[stream]], *(rng.random(2) < 0.1))
            )
            single.add(*rows[-1], stream=stream)
        runs.graph.add_runs(
            dict(zip(STEP, map(np.array, zip(*rows, strict=True)), strict=True)), streams
        )
        np.testing.assert_equal(runs.get(runs.ids()), single.get(single.ids()))

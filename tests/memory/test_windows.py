import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecmem
from tests.memory.draws import assert_drawn_by
from tests.twins import (
    constant,
    counting_memory,
    histories,
    one_value,
    play,
    rule_options,
    two_values,
)


@given(histories, rule_options, st.integers(1, 7), st.booleans())
def test_window_targets_equal_the_slow_twins_on_that_slice(history, options, window, prioritized):
    memory, slow = play(history)
    value_fn = two_values if options["rule"] == "twin" else one_value
    seen = []
    ecmem.register_rule("reach", lambda rewards, *_: np.arange(len(rewards), 0, -1))
    state = memory.graph.rng.bit_generator.state
    draw = {"window": window, "prioritized": prioritized}
    reach = memory.sample_targets(15, one_value, rule="reach", **draw)["target"]
    memory.graph.rng.bit_generator.state = state
    batch = memory.sample_targets(
        15, lambda x: seen.append(len(x)) or value_fn(x), **draw, **options
    )
    assert reach.max() <= window
    assert sum(seen) < 15 + window
    for step_id, most, target in zip(batch["id"], reach, batch["target"], strict=True):
        assert most <= len(slow.onward(slow.steps[step_id]))
        expected = slow.target(slow.steps[step_id], value_fn, int(most), **options)
        np.testing.assert_allclose(target, expected, atol=1e-9)
    assert not np.isnan(memory.get(batch["id"])["target"]).any()


def test_windows_reach_as_far_as_their_width_and_are_shuffled():
    batch = counting_memory([90], gamma=1).sample_targets(3000, constant(0), window=10)
    assert set(batch["target"]) == set(range(1, 11))
    assert np.mean(np.diff(batch["id"]) == 1) < 0.05


LENGTHS = [1, 2, 5, 13]
WINDOW = 4


def independent_rows(memory, n, **options):
    """One row from each draw, since the rows of a draw share windows."""
    batches = [memory.sample_targets(n, constant(0), window=WINDOW, **options) for _ in range(6000)]
    return (np.array([batch[key][0] for batch in batches]) for key in ("id", "weight"))


@pytest.mark.parametrize("n", [1, 3, 30])
@pytest.mark.parametrize("prioritized", [False, True])
def test_every_row_of_a_window_draw_is_equally_likely(n, prioritized):
    memory = counting_memory([6, *LENGTHS], capacity=23)
    ids, weights = independent_rows(memory, n, prioritized=prioritized)
    assert_drawn_by(ids - 4, np.ones(23))
    assert (weights == 1).all()


@pytest.mark.parametrize("n", [1, 30])
def test_prioritized_windows_are_weighted_by_each_rows_true_chance(n):
    memory = counting_memory(LENGTHS, alpha=1)
    priorities = np.random.default_rng(0).choice([1.0, 2.0, 20.0], len(memory))
    memory.update_priorities(memory.ids(), priorities)
    chances = np.zeros(len(memory))
    for ids in memory.trajectories():
        for start in range(1 - WINDOW, len(ids)):
            rows = ids[max(start, 0) : start + WINDOW]
            chances[rows] += priorities[rows].mean()
    ids, weights = independent_rows(memory, n, prioritized=True, beta=1)
    assert_drawn_by(ids, chances)
    np.testing.assert_allclose(weights, WINDOW * priorities.min() / chances[ids])


def test_half_of_the_windows_are_anchored_at_recent_steps_across_the_end_of_the_ring():
    memory = counting_memory([1] * 26, capacity=23)
    ids, weights = independent_rows(memory, 3, recent=5)
    assert_drawn_by(ids - 3, [1 / 23] * 18 + [1 / 23 + 1 / 5] * 5)
    assert (weights == 1).all()

"""Which steps an explorer's page holds."""

import numpy as np
import pytest

from ecmem.diagnostics.page_steps import RANKED, Trajectories, rows_to_hold


def interleaved(count, trajectories, rng):
    """The columns of so many steps, whose trajectories come mixed, as several streams' do."""
    owners = rng.permutation(np.arange(count) % trajectories) + 1
    time = np.array([np.sum(owners[:row] == owner) for row, owner in enumerate(owners)])
    error = np.where(rng.random(count) < 0.3, np.nan, rng.normal(size=count))
    return {"trajectory": owners, "time": time, "reward": rng.normal(size=count), "error": error}


@pytest.mark.parametrize("seed", range(10))
def test_the_map_the_worst_errors_and_the_best_trajectories_are_held_within_the_room(seed):
    rng = np.random.default_rng(seed)
    columns = interleaved(2000, 200, rng)
    owners = columns["trajectory"]
    on_the_map = rng.choice(2000, 30, replace=False)
    needed = rows_to_hold(columns, Trajectories(columns), on_the_map, room=0)
    held = set(rows_to_hold(columns, Trajectories(columns), on_the_map, room=500))
    assert len(needed) <= 30 + 6 * RANKED
    assert len(held) == len(needed) + 500

    worst = np.argsort(-np.abs(np.nan_to_num(columns["error"])))[:RANKED]
    assert {*on_the_map, *worst} <= set(needed)
    by_pay = sorted(range(1, 201), key=lambda owner: columns["reward"][owners == owner].sum())
    for owner in [*owners[worst], *by_pay[:10], *by_pay[-10:], 200]:
        assert set(np.flatnonzero(owners == owner)) <= held


def test_of_one_endless_trajectory_the_steps_around_the_worst_error_are_held():
    time = np.arange(100_000)
    error = np.where(time == 40_000, 1.0, np.nan)
    columns = {"trajectory": np.ones_like(time), "time": time, "reward": 0 * time, "error": error}
    held = rows_to_hold(columns, Trajectories(columns), on_the_map=time[:1], room=6000)
    assert set(range(38_000, 42_000)) <= set(held)
    assert len(held) < 6100


def test_a_memory_that_fits_is_held_whole():
    columns = interleaved(100, 7, np.random.default_rng(0))
    assert len(rows_to_hold(columns, Trajectories(columns), np.arange(10), room=90)) == 100

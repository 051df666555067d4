"""A log's own ids of its episodes stay with their steps."""

import numpy as np
import pandas as pd
import pytest

import ecmem
from ecmem.formats.episode_ids import EPISODE_ID, as_bytes, as_texts

COLUMNS = {"obs": ["x"], "action": "drug", "outcome": "cured", "episode": "patient", "time": "day"}


def shuffled_log(first, count):
    """Each patient's `x` is their number."""
    numbers = np.repeat(np.arange(first, first + count), 2)
    log = pd.DataFrame({"patient": [f"é{n}" for n in numbers], "x": numbers, "cured": numbers % 2})
    log["day"] = np.tile([1, 2], count)
    log["drug"] = np.random.default_rng(0).choice(["a", "b"], len(log))
    return log.sample(frac=1, random_state=0)


def assert_ids_match(memory):
    steps = memory.get(memory.ids())
    assert as_texts(steps[EPISODE_ID]) == [f"é{x:.0f}" for x in steps["obs"][:, 0]]


def test_an_id_is_kept_as_written_and_a_long_one_is_cut_between_characters():
    ids = ["007", "", "x" * 40, "é" * 21]
    assert as_texts(as_bytes(ids)) == [*ids[:3], "é" * 18 + "\N{HORIZONTAL ELLIPSIS}"]


@pytest.mark.parametrize("file", ["memory.pkl", "memory.npz", "memory.hdf5"])
def test_ids_stay_with_their_steps_through_sorting_a_join_eviction_and_a_file(file):
    parts = [ecmem.load_memory(shuffled_log(first, 5), columns=COLUMNS) for first in (0, 100)]
    joined = ecmem.join_memories(parts, capacity=15)
    joined.save(file)
    assert_ids_match(ecmem.load_memory(file))


@pytest.mark.slow
def test_a_run_keeps_the_ids_and_its_map_takes_them_for_no_numbers():
    run = ecmem.train(data=shuffled_log(0, 200), columns=COLUMNS, out="run", progress=False)
    assert_ids_match(ecmem.load_run("run").memory)
    assert not any(name.startswith(EPISODE_ID) for name in ecmem.embed(run, method="pca").columns)

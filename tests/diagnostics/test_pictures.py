from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.image import imread

import ecmem
from ecmem.diagnostics.curves import Curve, band, draw_curves, read_curves
from ecmem.diagnostics.embedding import draw_map, map_memory, tsne
from tests.probes import DRIFTER, Steer, drift
from tests.twins import constant, counting_memory


@pytest.mark.parametrize(
    "lengths", [[1], [2], [3], [1] * 40, [10**6]], ids=["1", "2", "3", "equal", "million"]
)
def test_any_number_of_rows_makes_a_picture(lengths):
    memory = counting_memory(lengths, capacity=10**6)
    memory.sample_targets(1, constant(0))
    drawn = map_memory(memory, rows=60)
    draw_map(drawn, Path("map.png"))
    assert drawn.points.shape == (min(len(memory), 60), 2)
    assert np.isfinite(drawn.points).all()
    assert imread("map.png").std() > 0.02


def test_rows_are_chosen_by_seed_and_know_their_age_and_trajectory():
    memory = counting_memory([50, 50, 50], capacity=120)
    one, again, other = (map_memory(memory, rows=30, seed=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(one.points, again.points)
    assert one.steps["id"].tolist() != other.steps["id"].tolist()
    np.testing.assert_array_equal(one.age, 149 - one.steps["id"])
    np.testing.assert_array_equal(one.trajectory, one.steps["id"] // 50)


@pytest.mark.parametrize("size", [4, 2000])
def test_neighbours_stay_neighbours(size):
    groups = np.arange(60) % 2
    points = tsne(np.random.default_rng(0).normal(size=(60, size)) + 8 * groups[:, None], seed=0)
    distances = np.linalg.norm(points[:, None] - points, axis=2) + 1e9 * np.eye(60)
    np.testing.assert_array_equal(groups[distances.argmin(axis=1)], groups)


def test_an_empty_memory_says_so():
    with pytest.raises(ecmem.InputError, match="empty"):
        map_memory(counting_memory([]))


def test_seeds_are_grouped_and_settings_that_differ_are_not():
    for index, settings in enumerate(
        [{}, {"seed": 1}, {"pace": 0.5}, {"label": "mine", "pace": 1}]
    ):
        drift(out=f"runs/{index}", eval_every=20, **settings)
    drift(Steer, out="runs/4", reward_delay=3)
    curves = read_curves([Path("runs"), Path("runs/0")], "episodes")
    labels = [f"{DRIFTER} pace={pace}" for pace in (0.1, 0.1, 0.5)]
    assert [curve.label for curve in curves] == [*labels, "mine", labels[0]]
    assert curves[4].task == "Steer, reward delay 3"
    assert curves[0].x.tolist() == [2, 4]
    seconds = ecmem.load_run("runs/0").progress[-1]["seconds"]
    assert read_curves([Path("runs/0")], "minutes")[0].x[-1] == seconds / 60


def test_the_band_is_an_interval_of_the_mean_over_the_span_that_all_cover():
    levels = np.random.default_rng(0).normal(size=100)
    curves = [Curve("", "", np.array([0, 4 + i % 2]), np.full(2, y)) for i, y in enumerate(levels)]
    grid, mean, low, high = band(curves)
    assert grid.tolist() == [0, 4]
    np.testing.assert_allclose(mean, levels.mean())
    np.testing.assert_allclose(high - low, 2 * 1.96 * levels.std() / 10, rtol=0.1)


def test_names_stay_text_and_runs_that_share_no_span_are_drawn():
    label = r"_$\notmath{$ <b>"
    curves = [Curve("$x^$", label, np.array([step]), np.array([1.0])) for step in (1, 2)]
    with mpl.rc_context({"svg.fonttype": "none"}):
        draw_curves(curves, Path("curves.svg"))
    assert r">_$\notmath{$ &lt;b&gt; (2 runs)<" in Path("curves.svg").read_text()

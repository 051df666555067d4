import csv
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from gymnasium import spaces
from matplotlib.image import imread
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import pdist, squareform

import ecmem
from ecmem.cli.main import main
from ecmem.diagnostics import projection
from ecmem.diagnostics.colours import shading
from ecmem.diagnostics.columns import memory_columns
from tests.comparisons import snapshot
from tests.probes import STEER, TINY
from tests.twins import ACTIONS, constant, counting_memory

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("maps")]


@pytest.mark.parametrize(
    "lengths", [[1], [2], [3], [1] * 40, [10**6]], ids=["1", "2", "3", "equal", "million"]
)
def test_any_number_of_rows_makes_a_picture(lengths):
    memory = counting_memory(lengths, capacity=10**6)
    memory.sample_targets(1, constant(0))
    chart = ecmem.embed(memory, rows=60)
    chart.plot_overview().savefig("map.png")
    assert chart.coordinates.shape == (min(len(memory), 60), 2)
    assert np.isfinite(chart.coordinates).all()
    assert imread("map.png").std() > 0.02


@pytest.mark.parametrize("scale", [3e38, 1e-24, 1e300])
def test_extreme_values_are_mapped_as_ordinary_ones_are(scale):
    maps = []
    for factor in (1, scale):
        memory = ecmem.EpisodicMemory(30, spaces.Box(-np.inf, np.inf, (2,), np.float64), ACTIONS)
        obs = np.random.default_rng(0).random((31, 2)) * [factor, 1]
        memory.add_episode(obs, np.zeros((30, 1)), np.ones(30), True)
        maps.append(ecmem.embed(memory, method="pca").coordinates)
    np.testing.assert_allclose(*maps, atol=1e-6)


def test_rows_are_chosen_by_seed_or_by_id_and_know_their_age_and_trajectory():
    memory = counting_memory([50, 50, 50], capacity=120)
    one, again, other = (ecmem.embed(memory, rows=30, seed=seed) for seed in (0, 0, 1))
    np.testing.assert_array_equal(one.coordinates, again.coordinates)
    assert one.ids.tolist() != other.ids.tolist()
    np.testing.assert_array_equal(one.columns["age"], 149 - one.ids)
    np.testing.assert_array_equal(one.columns["trajectory"], one.ids // 50 + 1)
    assert ecmem.embed(memory, rows=[99, 40]).ids.tolist() == [40, 99]


@pytest.mark.parametrize(
    ("method", "count", "size"),
    [
        ("tsne", 60, 4),
        ("tsne", 60, 2000),
        ("tsne", 510, 4),
        ("pca", 60, 4),
        pytest.param("umap", 60, 4, marks=pytest.mark.thorough),
    ],
)
@pytest.mark.thorough
def test_neighbours_stay_neighbours_and_a_large_map_is_computed_once(
    method, count, size, monkeypatch
):
    groups = np.arange(count) % 2
    features = np.random.default_rng(0).normal(size=(count, size)) + 8 * groups[:, None]
    points = projection.project(features, method, seed=0)
    np.testing.assert_array_equal(groups[projection.nearest(points, 1)[:, 0]], groups)
    if count > 500:
        monkeypatch.delattr(projection, "_neighbour_map")
        np.testing.assert_array_equal(projection.project(features, method, seed=0), points)


def test_umap_s_progress_goes_to_standard_error_and_only_the_user_can_read_its_cache(
    monkeypatch, capsys, tmp_path
):
    class Talkative:
        def __init__(self, *, verbose, compatibility_layout, **others):
            assert verbose
            assert compatibility_layout  # or UMAP warns that its default will change

        def fit_transform(self, features):
            print("finding neighbours")
            return features[:, :2]

    monkeypatch.setitem(sys.modules, "umap", SimpleNamespace(UMAP=Talkative))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    features = np.random.default_rng(0).normal(size=(510, 3))
    projection.project(features, "umap", seed=0, progress=True)
    assert capsys.readouterr() == ("", "finding neighbours\n")
    assert list(tmp_path.glob("ecmem/maps/*.npy"))
    assert (tmp_path / "ecmem").stat().st_mode & 0o777 == 0o700


def test_quality_tells_a_faithful_map_and_a_telling_space_from_chance():
    rng = np.random.default_rng(0)
    features, noise = rng.normal(size=(2, 400, 2))
    good = projection.quality(features, features, features[:, 0], np.arange(400))
    assert (good["trustworthiness"], good["return_r2"] > 0.9) == (1, True)
    # Each trajectory is a clump with a return of its own, which says nothing of the others'.
    owners = np.arange(400) // 20
    bad = projection.quality(features[owners] + noise / 99, noise, noise[owners, 0], owners)
    assert (bad["trustworthiness"] < 0.65, bad["return_r2"] < 0.1) == (True, True)


def test_values_that_crowd_together_still_take_the_whole_scale():
    crowded = np.r_[np.linspace(0, 1, 95), np.linspace(100, 1000, 5)]
    assert np.histogram(shading(crowded).shades, 5)[0].min() >= 19
    half_flat = np.r_[np.linspace(-150, -5, 50), np.linspace(-1, 0, 50)]
    assert np.histogram(shading(half_flat).shades, 5)[0].min() >= 19
    assert np.histogram(shading(crowded, scale="linear").shades, 5)[0][0] > 95
    assert shading(np.array([-1.5, 0, 3]), signed=True).shades.tolist() == [0.25, 0.5, 1]


def test_columns_say_what_the_memory_and_the_critic_do_and_the_run_is_untouched(swung):
    run = ecmem.load_run(swung)
    before = snapshot(run.memory), run.agent.state_dict()
    chart = ecmem.embed(run, rows=240)
    chart.through_training()
    np.testing.assert_equal((snapshot(run.memory), run.agent.state_dict()), before)
    steps, columns = before[0], chart.columns
    np.testing.assert_allclose(chart.features, run.agent.embed(steps))
    np.testing.assert_array_equal(np.isfinite(columns["return"]), columns["time"] <= 11)
    known = columns["time"] <= 11  # 0.7⁹ of the others' returns, or more, was never seen
    np.testing.assert_allclose(
        columns["error"][known], (run.agent.values(steps) - steps["mc_return"])[known]
    )
    assert not columns["lift"][19::20].any()  # a last step has only its one-step target
    assert np.abs(columns["lift"]).mean() > 0.1


def test_a_map_asks_the_critic_about_each_step_once_and_gets_the_same_columns(monkeypatch):
    run = ecmem.train(STEER, steps=200, eval_episodes=0, progress=False, **TINY)
    critic = run.agent.bootstrap.critic
    next_values = critic.next_values
    asked = []
    critic.next_values = lambda obs, noise: asked.append(len(obs)) or next_values(obs, noise)
    shared = memory_columns(run.memory, run.agent)
    assert asked == [200]

    monkeypatch.setattr(run.agent, "valuing_once", nullcontext)
    np.testing.assert_equal(shared, memory_columns(run.memory, run.agent))
    assert asked == [200] * 4


def test_a_plain_learner_has_no_lift():
    run = ecmem.train(STEER, "td3", 30, eval_episodes=0, progress=False, **TINY)
    np.testing.assert_allclose(ecmem.embed(run).columns["lift"], 0, atol=1e-6)


def test_maps_through_training_are_of_the_snapshots_and_are_aligned(swung):
    chart = ecmem.embed(swung)
    maps = chart.through_training()
    assert (list(maps), chart.run.snapshots.steps()) == ([0, 120, 240], [0, 120, 240])
    fresh = ecmem.train(config=swung / "config.json", steps=0, eval_episodes=0, progress=False)
    np.testing.assert_allclose(maps[0].features, fresh.agent.embed(chart.steps), atol=0.02)
    again = projection.project(chart.features, "tsne", 0, start=chart.coordinates)
    assert np.abs(again - chart.coordinates).mean() < 0.15 * chart.coordinates.std()


@pytest.mark.parametrize(
    "flags",
    [[], ["--color=obs[2]", "--trajectories=2", "--space=observation", "--method=pca"]]
    + [["--figure", name] for name in ("spaces", "training", "lift", "errors")],
    ids=lambda flags: (flags or ["overview"])[-1],
)
def test_the_command_draws_each_figure(flags, swung):
    assert main(["embed", str(swung), "--out", "map.png", "--rows=80", *flags]) == 0
    assert imread("map.png").std() > 0.05


def test_coordinates_are_exported_and_any_array_is_a_colour():
    chart = ecmem.embed(counting_memory([20]), lambda batch: batch["obs"] ** 2)
    chart.save("map.csv")
    with open("map.csv") as file:
        rows = list(csv.DictReader(file))
    assert [[float(row[key]) for key in "xy"] for row in rows] == chart.coordinates.tolist()
    axes = chart.plot(color=chart.coordinates[:, 0], trajectories=[1], scale="linear").axes[0]
    dots = axes.collections[0]
    assert np.corrcoef(dots.get_offsets()[:, 0], dots.get_array())[0, 1] == pytest.approx(1)
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), chart.coordinates)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: ecmem.embed(counting_memory([])), "empty"),
        (lambda memory: ecmem.embed(memory, "critic"), "no critic here"),
        (lambda memory: ecmem.embed(memory, "observations"), "did you mean 'observation'"),
        (lambda memory: ecmem.embed(memory, method="t-sne"), "did you mean 'tsne'"),
        (lambda memory: ecmem.embed(memory, lambda batch: [1]), "the space gave shape"),
        (lambda memory: ecmem.embed(memory).save("map.png", "rewards"), "did you mean 'reward'"),
        (lambda memory: ecmem.embed(memory).save("map.png", [1]), "the map has 3 steps"),
        (lambda memory: ecmem.embed(memory).save("map.gif"), "end its name"),
        (lambda memory: ecmem.embed(memory).plot_training(), "no snapshots"),
    ],
)
def test_what_cannot_be_drawn_is_refused_unwritten(call, message):
    with pytest.raises(ecmem.InputError, match=message):
        call(counting_memory([3]))
    assert not list(Path().iterdir())


def test_the_learnt_embedding_puts_the_two_sides_of_a_wall_far_apart_and_is_saved():
    cells = np.array([(x, y) for x in range(7) for y in range(7) if x != 3 or y == 6], "f")
    adjacent = squareform(pdist(cells)) == 1
    memory = ecmem.EpisodicMemory(999, spaces.Box(0, 6, (2,)), ACTIONS)
    for one, other in zip(*np.nonzero(adjacent), strict=True):
        memory.add(cells[one], [0], 0, cells[other], False, True)
    memory.learn_embedding(updates=1000)
    memory.save("memory.pkl")
    chart = ecmem.embed(
        "memory.pkl", "learned", "pca", rows=np.unique(np.nonzero(adjacent)[0], True)[1]
    )
    np.testing.assert_allclose(chart.features, memory.embeddings(chart.ids), atol=1e-4)
    paths = squareform(shortest_path(adjacent))
    assert np.corrcoef(pdist(cells), paths)[0, 1] < 0.75  # straight lines go through the wall
    assert np.corrcoef(pdist(chart.features), paths)[0, 1] > 0.95
    assert memory.get(memory.nearest([2, 0], 25)["id"])["obs"][:, 0].max() < 3


def test_the_first_half_of_a_short_episode_has_a_return_that_ends_in_the_critic_s_value():
    run = ecmem.train(STEER, steps=20, gamma=0.99, hidden=8, eval_episodes=0, progress=False)
    steps, found = run.memory.get(range(10)), ecmem.embed(run, method="pca").columns["return"]
    paid = np.r_[steps["reward"][:9], run.agent.values(steps)[9]]
    expected = [paid[t:] @ 0.99 ** np.arange(10 - t) if t < 5 else np.nan for t in range(10)]
    np.testing.assert_allclose(found[:10], expected, rtol=1e-5)

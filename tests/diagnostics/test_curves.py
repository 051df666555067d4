from pathlib import Path

import matplotlib as mpl
import numpy as np
import pytest

import ecmem
from ecmem.diagnostics.curve_figures import draw_curves
from ecmem.diagnostics.curves import Curve, band, read_curves
from ecmem.diagnostics.figures import save_figure
from ecmem.runs.progress import interval_of
from tests.logs.logs import OFFERS, offers, train
from tests.probes import DRIFTER, Steer, drift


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
        save_figure(draw_curves(curves), Path("curves.svg"))
    assert r">_$\notmath{$ &lt;b&gt; (2 runs)<" in Path("curves.svg").read_text()


def test_runs_that_differ_in_more_than_their_seed_are_not_averaged(tmp_path):
    skip = {"wrappers": [{"FrameSkip": {"skip": 2}}]}
    for name, own in {"a": {}, "b": {"seed": 1}, "c": skip, "d": {"pace": 0.5}}.items():
        drift(out=name, label="mine", **own)
    a, b, c, d = ((curve.task, curve.label) for curve in read_curves([tmp_path]))
    assert a == b
    assert len({a, c, d}) == 3
    assert ("FrameSkip" in c[0], d[1]) == (True, "mine pace=0.5")


def test_a_lone_runs_band_is_its_own_interval():
    run = drift(eval_every=20, eval_episodes=5)
    (shaded,) = ecmem.plot(run).axes[0].collections
    ends = [end for row in run.progress for end in interval_of(row, 5)]
    assert set(shaded.get_paths()[0].vertices[:, 1]) == set(ends)


def test_a_logs_curve_has_its_name_and_its_estimates_interval():
    offers(200).to_csv("offers.csv")
    run = train("offers.csv", OFFERS, out="run")
    (curve,) = read_curves("run")
    assert (curve.task, curve.offline) == ("offers.csv", True)
    assert curve.interval[0] == pytest.approx([run.estimate().low, run.estimate().high])

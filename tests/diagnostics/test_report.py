import numpy as np
import pytest
from hypothesis import given
from PIL import Image

import ecmem
from ecmem.diagnostics import symptoms
from tests.probes import drift, python
from tests.twins import candidates, counting_memory, histories, play


@given(histories)
def test_the_reach_of_the_max_rule_is_its_best_horizon(history):
    memory, slow = play((history[0], 0.9, *history[2:]))

    def value_fn(next_obs):
        return 5 * np.sin(7 * next_obs[:, 0] + 1)

    expected = []
    for chain in map(slow.onward, slow.live()):
        values = value_fn(np.array([step["next_obs"] for step in chain]))
        discounts = [0.9 * (not step["terminated"]) for step in chain]
        expected.append(1 + np.argmax(candidates([s["reward"] for s in chain], discounts, values)))
    np.testing.assert_allclose(
        memory.reach(value_fn, rule="max"),
        expected,
        atol=1e-3,
    )


def test_the_reach_of_n_step_targets_is_n():
    memory = counting_memory([5])
    reach = memory.reach(lambda obs: obs, rule="blend", horizon=3, blend=1)
    np.testing.assert_allclose(reach, [3, 3, 3, 2, 1], atol=1e-4)


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_an_episode_is_filmed_with_no_display(name, monkeypatch):
    import imageio_ffmpeg

    monkeypatch.delenv("DISPLAY", raising=False)
    drift("Pendulum-v1", 1, "run", eval_max_steps=6)
    result = python("-m", "ecmem", "evaluate", "run", "--video", name)
    assert result.stdout.startswith("return"), result.stderr
    if name.endswith("gif"):
        assert (Image.open(name).n_frames, Image.open(name).size) == (7, (500, 500))
    else:
        assert imageio_ffmpeg.count_frames_and_secs(name)[0] == 7


@pytest.mark.parametrize(
    ("returns", "steps", "symptom"),
    [
        ([0, 5, 9, 10], 4, ""),
        ([0, 5, 9, 10], 9, "4 of its 9 steps"),
        ([0, 9, 10, 2], 4, "fallen, from 10 at step 3"),
        ([5, 5.2, 4.9, 5.1], 4, "not clearly risen"),
    ],
)
def test_a_curve_that_looks_wrong_is_named(returns, steps, symptom):
    rows = [{"step": i + 1, "eval_return": x, "eval_return_std": 1} for i, x in enumerate(returns)]
    found = list(symptoms.of_curve(rows, {"steps": steps, "eval_episodes": 10}))
    assert [symptom in text for text in found] == [True] * bool(symptom)


def test_values_beyond_any_possible_return_are_named_in_the_report():
    run = ecmem.train("CartPole-v1", steps=60, hidden=(8,), eval_episodes=1, progress=False)
    assert "beyond any" not in ecmem.report(run, "sound.html", rows=20).read_text()
    run.agent.values = lambda steps: np.full(len(steps["id"]), 250.0)
    page = ecmem.report(run, "wrong.html", rows=20).read_text()
    assert "are beyond any possible return. Those lie from 0 to 100," in page

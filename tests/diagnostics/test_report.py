import numpy as np
import pytest

import ecmem
from ecmem.diagnostics.report import symptoms
from tests.probes import STEER, TINY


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


@pytest.mark.parametrize(
    ("agent", "settings", "judged"),
    [("td3", {}, True), ("td3", {"novelty": 1}, False), ("sac", {}, False)],
)
@pytest.mark.slow
def test_values_that_include_a_bonus_are_not_judged_by_the_rewards(agent, settings, judged):
    run = ecmem.train(STEER, agent, 20, eval_episodes=0, progress=False, **TINY, **settings)
    chart = ecmem.embed(run, method="pca")
    chart.columns["value"] = np.full(len(chart.ids), 1e6)
    assert bool(list(symptoms.of_values(chart))) == judged

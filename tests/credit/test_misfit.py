"""Effects are true, and as sure as they say, where the model of noisy payments is too simple."""

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.credit.misfit import Misfit
from ecmem.credit.sampling import read_segments
from ecmem.memory.redistribution.slices import Reader

WEEKS = 4
CALL = np.array([0.15, -0.03, -0.03, -0.03])  # what it adds to the chance of renewing, by the week


def renewals(seed, method, customers=4000, call=CALL):
    """Loyal customers renew more, and are called more. obs is the week, loyalty and noise."""
    rng = np.random.default_rng(seed)
    loyalty = rng.random((customers, 1))
    called = rng.random((customers, WEEKS)) < 0.2 + 0.5 * loyalty
    renewed = rng.random(customers) < 0.2 + 0.5 * loyalty[:, 0] + called @ call
    memory = ecmem.EpisodicMemory(customers * WEEKS, spaces.Box(0, 9, (3,)), spaces.Discrete(2))
    for own, actions, paid in zip(loyalty, called, renewed, strict=True):
        obs = np.c_[np.arange(WEEKS + 1), own.repeat(WEEKS + 1), rng.random(WEEKS + 1)]
        memory.add_episode(obs, actions.astype(int), [0, 0, 0, paid], terminated=True)
    memory.redistribute(method)
    return memory


@pytest.mark.parametrize("method", ["actions", "sums"])
def test_an_effect_in_one_week_is_not_drawn_as_a_line_through_all(method):
    report = renewals(0, method).explain()
    (table,) = [x for x in report.tables if (x.part, x.input) == ("action", "obs[0]")]
    assert table.conditions[0] == "obs[0] is 0"
    misses = np.abs(table.advantages()[1] - CALL[:3])
    assert (misses < 1.5 * table.margins()[1]).all()
    assert table.margins().max() < 0.04
    assert "± 0.03" in str(report)


def test_an_effect_that_could_be_chance_is_not_put_in_words():
    report = renewals(0, "actions", customers=1000, call=np.zeros(WEEKS)).explain()
    assert "earns" not in str(report)


def test_the_errors_are_those_of_repeated_logs_and_loyalty_is_not_taken_for_an_effect():
    scores = []
    for seed in range(12):
        graph = renewals(seed, "even", customers=600).graph  # a model with no effect at all
        model = graph.credit.finding.model
        segments = read_segments(Reader(graph), model.running, np.random.default_rng(0))
        weeks = segments.inputs.obs[:, 0] == np.arange(WEEKS)[:, None]
        amounts, errors, _ = Misfit(model, segments).correction(
            segments.inputs.action.T == 1, weeks
        )
        scores += [(amounts[1] - amounts[0] - CALL) / errors[1]]
    assert abs(np.mean(scores)) < 0.4
    assert 0.75 < np.std(scores) < 1.25

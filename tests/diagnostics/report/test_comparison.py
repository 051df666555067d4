import numpy as np
import pytest

from ecmem.agents.table import resolve
from ecmem.diagnostics.report.comparison import BEST, compare
from tests.diagnostics.report.samples import record


def seeds(label, *returns):
    return [record([mean], label=label, seed=seed) for seed, mean in enumerate(returns)]


def standings(records):
    (comparison,) = compare(records)
    return [(each.label, each.standing) for each in comparison.contenders]


def test_the_best_is_ahead_of_every_other():
    records = seeds("low", 1, 2, 3) + seeds("high", 20, 21, 22)
    assert standings(records) == [("high", "best"), ("low", "behind")]
    records += seeds("near", 17, 20, 23)
    assert standings(records) == [("high", ""), ("near", ""), ("low", "behind")]
    assert "within chance of near" in compare(records)[0].verdict


def test_seeds_that_disagree_name_no_best_however_exact_their_evaluations():
    assert standings(seeds("a", 0, 50, 100) + seeds("b", 20, 70, 120)) == [("b", ""), ("a", "")]


def test_of_equal_agents_one_is_seldom_called_best():
    rng = np.random.default_rng(0)
    named = 0
    for _ in range(300):
        records = [run for label in "abcd" for run in seeds(label, *rng.normal(size=3))]
        named += standings(records)[0][1] == BEST
    assert named <= 0.05 * 300


def test_lone_runs_are_compared_by_their_episodes_and_a_copy_is_no_second_seed():
    (comparison,) = compare([*seeds("a", 5), *seeds("a", 5), *seeds("b", 9)])
    assert comparison.verdict.startswith("b is best, ahead of a by 4.0 [3.0, 5.0]")
    assert "not yet the agents" in comparison.basis
    lone = [record([mean], label=str(mean), eval_episodes=1) for mean in (5, 9)]
    assert compare(lone)[0].verdict.startswith("Too little was measured")


def test_equal_returns_are_level():
    (comparison,) = compare(seeds("a", 500, 500) + seeds("b", 500, 500))
    assert comparison.verdict == "None is best: a and b are level."


@pytest.mark.parametrize("other", [{"task": "another"}, {"eval_env_kwargs": {"g": 5}}])
def test_returns_that_were_measured_otherwise_are_not_compared(other):
    assert compare([record([1], label="a"), record([9], label="b", **other)]) == []


def test_a_logs_policies_are_told_apart_by_their_estimates_and_not_by_their_seeds():
    def of_a_log(label, value, seed, logged=0.5):
        columns = {"eval_low": value - 0.1, "eval_high": value + 0.1, "data_return": logged}
        return record([value], label=label, seed=seed, held_out=0.0, columns=columns)

    near = [of_a_log(label, x, seed) for label, x in [("a", 0.6), ("b", 0.7)] for seed in (0, 1)]
    assert standings(near) == [("b", ""), ("a", "")]
    assert standings([*near, of_a_log("c", 0.95, 0)])[0] == ("c", "best")
    assert compare([near[0], of_a_log("c", 0.95, 0, logged=0.9)]) == []


def test_what_differs_includes_settings_that_one_agent_lacks_and_what_came_on():
    plain = record([1], label="dqn", **resolve("dqn", {"threads": 1}).settings)
    switches = {"credit_in_use": 1, "history": 0}
    swept = record([9], label="em", seed=1, columns=switches, **resolve("em-dqn").settings)
    first, second = compare([plain, swept])[0].contenders
    assert {"target_rule=lean", "window=50", "redistribute=true"} <= set(first.settings)
    assert second.settings == ["history=false", "redistribute=false", "n_step=1"]
    assert first.switches == ["credit came on", "history stayed off"]


def test_runs_of_unequal_lengths_are_not_averaged_as_seeds():
    (comparison,) = compare([record([1]), record([1, 9], seed=1)])
    assert [each.label for each in comparison.contenders] == ["a steps=2", "a steps=1"]
    assert "not made equally many steps" in comparison.basis

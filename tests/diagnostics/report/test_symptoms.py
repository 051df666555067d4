import numpy as np
import pytest

import ecmem
from ecmem.diagnostics.report import symptoms
from ecmem.diagnostics.report.evidence import Sample
from ecmem.diagnostics.report.log_policy import LogPolicy
from ecmem.diagnostics.report.records import Record
from ecmem.logs.estimates import Estimator
from tests.diagnostics.report.samples import record
from tests.logs.logs import OFFERS, offers
from tests.probes import STEER, TINY

CHANCE = Sample(mean=0.0, variance=1.0, size=100)


def assert_says(remarks, words):
    assert [words in remark for remark in remarks] == [True] * bool(words)


@pytest.mark.parametrize(
    ("run", "alarm", "gap"),
    [
        (record([0, 5, 9, 10]), "", ""),
        (record([10, 10, 10, 10]), "", ""),  # it had learnt by its first evaluation
        (record([10, 10, 10, 8]), "", ""),
        (record([0, 5, 9, 10], steps=9), "4 of its 9 steps", ""),
        (record([0, 9, 10, 3]), "fallen from 10.0 at step 3 to 3.0", ""),
        (record([10, 3]), "fallen", ""),
        (record([-3]), "less than a random policy: \N{MINUS SIGN}3.0, against 0.0", ""),
        (record([-0.1], eval_episodes=100), "no better than a random policy", ""),
        (record([0.3]), "", "10 episodes do not tell it from a random policy"),
        (record([10, -9], eval_episodes=1), "", "One episode"),
        (record([], eval_episodes=0), "", "never evaluated"),
        (record([], steps=9), "", "not been evaluated yet"),
        (record([9, np.nan]), "", "last evaluation has no return"),
        (record([9], columns={"updates": 0}), "no updates.", ""),
        (record([9], columns={"updates": 0}, warmup_steps=5), "warmup_steps=5", ""),
        (record([9], columns={"updates": 0}, agent="mine:Agent"), "", ""),
    ],
)
def test_a_bad_run_has_an_alarm_and_an_unclear_one_has_none(run, alarm, gap):
    found = symptoms.of_a_run(run, CHANCE)
    assert_says(found.alarms, alarm)
    assert_says(found.gaps, gap)


def test_a_run_that_like_chance_never_finds_a_reward_has_an_alarm():
    found = symptoms.of_a_run(record([-200], deviation=0), Sample(-200, 0, 20))
    assert_says(found.alarms, "no better than a random policy")


@pytest.mark.parametrize(("returns", "alarm"), [([500, 480], ""), ([500, 100], "fallen")])
def test_with_no_baseline_only_a_fall_is_judged(returns, alarm):
    found = symptoms.of_a_run(record(returns), "it broke")
    assert_says(found.alarms, alarm)
    assert found.gaps == ["No random policy could be played: it broke."]


@pytest.mark.parametrize("chance_of_a_sale", [0.3, 0.5, 0.7])
def test_a_good_run_whose_episodes_pay_yes_or_no_seldom_has_an_alarm(chance_of_a_sale):
    rng = np.random.default_rng(0)
    config = {"agent": "dqn", "eval_episodes": 10}
    alarmed = 0
    for _ in range(200):
        evaluations = rng.random((20, 10)) < chance_of_a_sale
        rows = [
            {"step": step, "eval_return": sales.mean(), "eval_return_std": sales.std()}
            for step, sales in enumerate(evaluations)
        ]
        chance = Sample.of(rng.random(100) < 0.15)
        alarmed += bool(symptoms.of_a_run(Record("task", "a", config, rows), chance).alarms)
    assert alarmed <= 0.05 * 200


@pytest.mark.slow
def test_a_logs_policy_is_judged_by_its_gain():
    estimator = Estimator.of(ecmem.load_memory(offers(600, chances=(0.5, 0.5, 0)), columns=OFFERS))
    right = (estimator.log.episodes.obs[:, 0] > 0).astype(int)

    def judged(levels):
        policy = LogPolicy(estimator.of_levels(levels, "it"), [], [], [], [])
        found = symptoms.of_a_log(record([0]), policy)
        return found.verdict, len(found.alarms), len(found.gaps)

    assert judged(right) == ("better than the log", 0, 0)
    assert judged(1 - right) == ("worse than the log", 1, 0)
    assert judged(np.arange(600) % 2) == ("within chance of the log", 0, 1)


def test_values_beyond_any_possible_return_are_named_in_the_report():
    run = ecmem.train("CartPole-v1", steps=60, hidden=(8,), eval_episodes=1, progress=False)
    assert "beyond any" not in ecmem.report(run, "sound.html", rows=20).read_text()
    run.agent.expected_returns = lambda steps: np.full(len(steps["id"]), 250.0)
    page = ecmem.report(run, "wrong.html", rows=20).read_text()
    assert "are beyond any possible return. Returns lie between 0 and 100," in page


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

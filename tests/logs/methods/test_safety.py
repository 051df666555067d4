"""Where whole episodes do not bear a policy out, the log's own stands."""

import numpy as np
import pandas as pd
import pytest

import ecmem
from experiments.logs.simulators import SIMS
from tests.logs.logs import WEEKS, train, weeks


def test_a_small_log_is_not_replaced_by_always_or_never_where_both_earn_less():
    spacing = SIMS["spacing"]
    logged = spacing.value(None)
    fell_back = 0
    for seed in range(200, 208):
        run = train(spacing.log(100, seed), spacing.columns, eval_episodes=0)
        assert spacing.value(run.policy) > logged - 0.03
        fell_back += "falls back to the log's own policy: it draws" in run.findings()
    assert 0 < fell_back < 8


def test_a_small_log_that_shows_a_gain_keeps_it():
    course = SIMS["course"]
    run = train(course.log(300, seed=100), course.columns, eval_episodes=0)
    assert course.value(run.policy) > course.value(None) + 0.25


def test_a_small_log_of_a_fixed_rule_keeps_that_rule():
    log = weeks(60)
    log["sent"] = log.week % 2
    run = train(log, WEEKS, eval_episodes=0)
    assert (run.policy(log) == log.sent).all()


def test_a_log_that_went_by_its_last_action_is_followed_in_that_too():
    """It seldom sends twice in a row, and no message does anything."""
    rng = np.random.default_rng(2)
    sent = np.zeros((100, 8), int)
    for week in range(1, 8):
        sent[:, week] = rng.random(100) < np.where(sent[:, week - 1], 0.15, 0.65)
    log = pd.DataFrame({"id": np.repeat(range(100), 8), "week": np.tile(range(8), 100)})
    log["sent"] = sent.ravel()
    log["bought"] = np.repeat(rng.normal(size=100), 8)
    train(log, WEEKS, eval_episodes=0, out="run")

    today = pd.DataFrame({"id": np.repeat(range(2000), 3), "week": np.tile(range(3), 2000)})
    today["sent"] = np.tile([0, 0, np.nan, 0, 1, np.nan], 1000)
    decided = ecmem.load_run("run").decide(today)
    after_a_rest, after_a_message = decided.groupby(decided.id % 2).action.mean()
    assert after_a_rest == pytest.approx(0.65, abs=0.12)
    assert after_a_message == pytest.approx(0.15, abs=0.12)
    repeats = decided[(decided.id % 2 == 1) & (decided.action == 1)]
    assert repeats.action_prob.mean() == pytest.approx(after_a_message, abs=0.04)


def test_amounts_that_are_drawn_as_the_log_did_are_given_no_density():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"id": np.repeat(range(40), 8), "week": np.tile(range(8), 40)})
    log["sent"] = rng.uniform(0, 100, len(log))
    log["bought"] = np.repeat(rng.normal(size=40), 8)
    run = train(log, WEEKS, eval_episodes=0)
    assert "it draws" in run.findings()

    decided = run.decide(pd.DataFrame({"id": range(100, 150), "week": 0}))
    assert decided.action.nunique() > 5
    assert decided.action_prob.isna().all()
    later = decided.rename(columns={"action": "sent"}).assign(bought=rng.normal(size=50))
    assert len(train([log, later], WEEKS, eval_episodes=0).memory) == len(log) + 50

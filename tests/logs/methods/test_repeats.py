"""Limits on how often a log's policy takes one action in an episode."""

import numpy as np
import pandas as pd
import pytest

import ecmem
from tests.logs.logs import WEEKS, train

TOO_MANY = [0.05, 0.1, 0.2, 0.3, 0.4, 0.55, 0.1]
NOISY = WEEKS | {"obs": ["week", "noise"]}


def messages(count, chances, seed):
    """A message by the toss of a coin each week. `chances` are a sale's, by how many were sent."""
    rng = np.random.default_rng(seed)
    weeks = len(chances) - 1
    sent = rng.integers(2, size=(count, weeks))
    bought = rng.random(count) < np.array(chances)[sent.sum(axis=1)]
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(count), weeks),
            "week": np.tile(np.arange(weeks), count),
            "noise": np.repeat(rng.normal(size=count), weeks),
            "sent": sent.ravel(),
            "bought": np.repeat(bought, weeks),
        }
    )


def sent_by(run, weeks):
    """How many messages `predict` sends in an episode, and how many `policy` does."""
    rows = [{"week": week, "noise": 0.0} for week in range(weeks)]
    state = None
    sent = 0
    for row in rows:
        action, state = run.predict(row, state)
        sent += action
    return sent, sum(run.policy(row) for row in rows)


@pytest.mark.parametrize("chances", [TOO_MANY, TOO_MANY[::-1]], ids=["sending", "waiting"])
def test_a_small_log_shows_that_one_action_every_week_is_too_much(chances):
    runs = [train(messages(600, chances, seed), NOISY, eval_episodes=0) for seed in range(3)]
    for run in runs:
        assert min(chances[sent] for sent in sent_by(run, 6)) >= 0.4
    assert any("limits the repeats of an action to 5" in run.findings() for run in runs)


def test_an_action_that_helps_every_time_is_taken_every_time():
    run = train(messages(500, [0.1, 0.3, 0.5, 0.7, 0.9], seed=0), NOISY, eval_episodes=0)
    assert sent_by(run, 4) == (4, 4)
    assert "limits" not in run.findings()


def test_it_keeps_to_the_counts_that_the_log_reached_unless_told_to_extrapolate(tmp_path):
    log = messages(400, np.zeros(10), seed=0)
    log["bought"] = log.groupby("id").sent.transform("sum")
    log = log[log.bought <= 6]
    run = train(log, NOISY, eval_episodes=0, out=tmp_path / "run")
    assert sent_by(run, 9) == (6, 6)
    assert ecmem.load_run(tmp_path / "run").explain().basis == run.explain().basis
    assert max(sent_by(train(log, NOISY, eval_episodes=0, extrapolate=True), 9)) > 6


def test_there_is_no_limit_where_each_step_is_paid_for_itself():
    log = messages(100, np.zeros(21), seed=0)
    log["paid"] = log.sent + np.random.default_rng(0).normal(size=len(log))
    columns = {"obs": NOISY["obs"], "action": "sent", "reward": "paid", "episode": "id"}
    assert sent_by(train(log, columns, ends="terminated", eval_episodes=0), 20) == (20, 20)

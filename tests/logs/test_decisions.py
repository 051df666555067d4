"""Deciding today's cases, and learning from them next month."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ecmem
from ecmem.cli.main import main
from tests.logs.logs import NO_WEEK, OFFERS, ages_and_weeks, doses, offers, right_offers, train


def test_only_the_rows_that_await_an_action_come_back_as_they_were_given(offers_run):
    today = offers(20, seed=1).assign(note="kept").iloc[::-1]
    today.loc[today.index % 2 == 0, ["offer", "gain"]] = None
    decided = offers_run.decide(today)
    awaiting = today[today.offer.isna()]
    pd.testing.assert_frame_equal(decided[list(today)], awaiting)
    assert decided.action.tolist() == offers_run.policy(awaiting).tolist()
    assert (decided.action_prob == 1).all()
    assert offers_run.decide(offers(5)).empty


def test_exploring_logs_the_probabilities_that_it_draws_by(offers_run):
    today = offers(4000, seed=1)[["size", "kind"]]
    decided = offers_run.decide(today, explore=0.2)
    is_greedy = decided.action == offers_run.policy(today)
    np.testing.assert_allclose(decided.action_prob, np.where(is_greedy, 0.9, 0.1))
    assert is_greedy.mean() == pytest.approx(0.9, abs=0.02)
    assert decided.equals(offers_run.decide(today, explore=0.2))
    assert not decided.equals(offers_run.decide(today, explore=0.2, seed=1))
    with pytest.raises(ecmem.InputError, match="explore"):
        offers_run.decide(today, explore=5)


def test_a_dose_is_explored_by_noise_with_its_density(doses_run):
    today = doses(500, seed=1)[["ill", "marker"]]
    decided = doses_run.decide(today, explore=0.05)
    noise = decided.action - np.ravel(doses_run.policy(today))
    np.testing.assert_allclose(decided.action_prob, stats.norm.pdf(noise, scale=0.5), rtol=1e-3)


def test_an_episodes_earlier_rows_are_its_history(weeks_run):
    sent = {"tired": [1, 1, 1, None], "fresh": [0, 1, 1, None], "new": [None] * 4}
    rows = [(name, week, own[week]) for name, own in sent.items() for week in range(4)]
    today = pd.DataFrame(rows, columns=["id", "week", "sent"]).sample(frac=1, random_state=0)
    totals = weeks_run.decide(today).groupby("id").action.sum()
    assert totals.to_dict() == {"tired": 0, "fresh": 1, "new": 3}


def test_a_decided_file_with_its_outcomes_is_next_months_log(offers_run, capsys):
    offers(600, seed=1)[["size", "kind"]].to_csv("today.csv", index=False)
    arguments = ["decide", str(offers_run.folder), "--data", "today.csv", "--out", "decided.csv"]
    assert main([*arguments, "--explore", "0.3"]) == 0
    assert main(arguments) == 2
    assert "decided.csv exists" in capsys.readouterr().err

    new = pd.read_csv("decided.csv")
    new["gain"] = (new.action == right_offers(new)).astype(float)
    assert offers_run.estimate(new).value == pytest.approx(1, abs=0.03)
    again = train([offers(1500), new], init=offers_run)
    assert len(again.memory) == 2100
    assert np.mean(again.policy(new) == right_offers(new)) > 0.97
    assert again.estimate().doubts == ()


def test_retraining_takes_in_a_new_action(offers_run):
    new = offers(600, seed=1, chances=(0.3, 0.3, 0.4))
    new.loc[new.offer == "wait", "gain"] = 3.0
    again = train([offers(1500), new], OFFERS, init=offers_run, eval_episodes=0)
    assert set(again.policy(new)) == {"wait"}


def test_retraining_on_a_small_month_alone_keeps_what_was_known(offers_run):
    with pytest.warns(ecmem.DataWarning, match="1,500 episodes of init"):
        again = train(offers(20, seed=1), init=offers_run.folder, action_costs={"ask": 0.25})
    later = offers(300, seed=2)
    assert np.mean(again.policy(later) == right_offers(later)) > 0.97
    both = pd.concat([offers(1500), offers(20, seed=1)])
    assert again.estimate().logged == pytest.approx(
        np.mean(both.gain - 0.25 * both.offer.eq("ask"))
    )


def test_a_policy_that_draws_decides_with_its_true_chances():
    log = ages_and_weeks(1000)
    train(log, NO_WEEK, history=False, eval_episodes=0, out="run")
    run = ecmem.load_run("run")
    today = pd.DataFrame({"id": range(4000), "week": 0, "age": 40})
    decided = run.decide(today)
    share = log.sent.mean()
    assert decided.action.mean() == pytest.approx(share, abs=0.04)
    np.testing.assert_allclose(decided.action_prob[decided.action == 1], share, atol=0.02)
    assert decided.equals(run.decide(today))

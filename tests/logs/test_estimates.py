"""A run's estimates, and what they doubt."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest

import ecmem
from tests.logs.logs import CHANCES, OFFERS, WEEKS, doses, offers, train, weeks

pytestmark = pytest.mark.filterwarnings("error::ecmem.DataWarning", "ignore:(a|the) frame")


def test_the_gain_has_its_own_interval_beside_always_taking_each_action(offers_run):
    later = offers(2000, seed=4)
    guess = offers_run.estimate(later)
    assert guess.logged == pytest.approx(later.gain.mean())
    assert guess.gain == pytest.approx(guess.value - guess.logged)
    assert 0.4 < guess.gain_low < 0.5 < guess.gain_high < 0.6
    assert guess.low < 1 < guess.high
    assert guess.method == "doubly robust"
    rivals = guess.rivals.set_index("action")
    assert list(rivals.index) == ["ask", "call"]
    assert (rivals.gain_low < 0.01).all()
    assert (rivals.gain_high > -0.01).all()


def test_its_own_data_gives_an_estimate_though_it_learnt_from_all_of_it(offers_run):
    guess = offers_run.estimate()
    assert len(offers_run.memory) == 1500
    assert guess.episodes == 900
    assert 0.35 < guess.gain_low < 0.5 < guess.gain_high
    assert offers_run.progress[-1]["eval_return"] == guess.value
    assert ecmem.load_run(offers_run.folder, best=True).estimate() == guess


def test_episodes_can_be_held_out_instead():
    run = train(offers(1000), OFFERS, held_out=0.25, out="run")
    assert (len(run.memory), run.estimate().episodes) == (750, 250)
    assert ecmem.load_run("run", best=True).estimate() == run.estimate()


def test_it_says_which_policy_it_is_of(weeks_run):
    later = weeks(1500, seed=1)
    for history, name in ((True, "predict and decide"), (False, "run.policy")):
        guess = weeks_run.estimate(later, history=history)
        assert name in guess.policy
        assert name in str(guess)
        assert guess.logged < guess.low < CHANCES[3] < guess.high <= 1
    always = guess.rivals.set_index("action")
    assert always.low[1] < CHANCES[4] < always.high[1]
    assert always.low[0] >= 0


def test_a_dose_is_estimated(doses_run):
    guess = doses_run.estimate(doses(1500, seed=1))
    assert guess.logged + 0.7 < guess.low < -0.02 < guess.high


def test_a_later_log_is_matched_by_its_names(offers_run):
    later = offers(500, seed=2)
    swapped = ecmem.load_memory(later, columns=OFFERS | {"obs": ["kind", "size"]})
    assert offers_run.estimate(swapped) == offers_run.estimate(later)


def test_episodes_that_it_learnt_from_are_doubted(offers_run):
    with pytest.warns(ecmem.DataWarning, match="learnt from 100% of these"):
        offers_run.estimate(offers(1500))


def test_a_log_that_never_does_as_the_policy_would_gives_no_estimate(offers_run):
    later = offers(500, seed=3, chances=(1.0, 0, 0))
    with pytest.warns(ecmem.DataWarning, match="cannot support an estimate"):
        guess = offers_run.estimate(later)
    assert guess.method == "none"
    assert str(guess).startswith("the gain over the log is unknown")
    assert (guess.low, guess.high) == pytest.approx((later.gain.min(), later.gain.max()))


def test_a_corner_with_no_overlap_widens_the_interval_to_hold_the_truth(offers_run):
    later = offers(3000, seed=3)
    corner = later["size"] > 0.8
    later.loc[corner, ["offer", "gain"]] = ["ask", 0.0]
    with pytest.warns(ecmem.DataWarning, match="all but never does as the policy would"):
        guess = offers_run.estimate(later)
    assert guess.low < 1 - 0.1 * 2  # as it would be if a call earned -1 there


def test_probabilities_of_the_wrong_action_are_noticed_and_replaced(offers_run):
    later = offers(2000, seed=4)
    columns = OFFERS | {"action_prob": "chance"}
    assert offers_run.estimate(later, columns=columns).doubts == ()
    with pytest.warns(ecmem.DataWarning, match="action_prob does not fit"):
        guess = offers_run.estimate(later.assign(chance=0.3), columns=columns)
    assert guess.low < 1 < guess.high


def test_right_probabilities_of_many_actions_in_a_small_log_are_not_doubted():
    rng = np.random.default_rng(0)
    log = offers(300).assign(offer=rng.integers(30, size=300))
    assert not ecmem.estimate(0, log, columns=OFFERS | {"action_prob": 1 / 30}).doubts


def test_pending_episodes_are_told_of(weeks_run):
    later = weeks(500, seed=1)
    later["bought"] = later.bought.astype(float).where(later.id % 5 > 0)
    with pytest.warns(ecmem.DataWarning, match="20% of the episodes are pending"):
        assert weeks_run.estimate(later).episodes == 400


def test_records_that_are_cut_off_do_not_lower_the_estimate():
    """Each of four steps pays 1 for action 1. Half of the records stop after two."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"id": np.repeat(np.arange(600), 4), "week": np.tile(np.arange(4), 600)})
    log["sent"] = rng.integers(2, size=len(log))
    log = log[(log.id % 2 == 0) | (log.week < 2)]
    log = log.assign(paid=log.sent, over=log.week == 3, lost=(log.id % 2 == 1) & (log.week == 1))
    columns = {"obs": ["week"], "action": "sent", "reward": "paid", "episode": "id"}
    with pytest.warns(ecmem.DataWarning, match="50% of the records are cut off"):
        guess = ecmem.estimate(
            1, log, columns=columns | {"terminated": "over", "truncated": "lost"}
        )
    assert guess.value == pytest.approx(4, abs=0.25)
    assert guess.logged == pytest.approx(2, abs=0.1)


def test_a_small_arm_with_no_success_yet_is_not_taken_for_certain():
    log = offers(1000, chances=(0.97, 0.03, 0))
    log["gain"] = (log.offer == "ask") & (np.arange(1000) % 30 == 0)
    assert ecmem.estimate("call", log, columns=OFFERS).high > 0.04


def test_too_few_episodes_are_refused(offers_run):
    with pytest.raises(ecmem.InputError, match="at least 10"):
        offers_run.estimate(offers(9))


@pytest.mark.parametrize("messages", [3, 4, 6])
def test_a_cliff_that_few_episodes_reach_is_not_smoothed_over(messages):
    """Over six weeks, each of three messages adds to the chance of a sale, and more undo that."""
    rng = np.random.default_rng(messages)
    sent = (rng.random((2500, 6)) < 0.42).astype(int)
    chances = np.array([0.1, 0.2, 0.3, 0.45, 0.08, 0.08, 0.08])
    log = pd.DataFrame({"id": np.repeat(np.arange(2500), 6), "week": np.tile(np.arange(6), 2500)})
    log["sent"] = sent.ravel()
    log["bought"] = np.repeat(rng.random(2500) < chances[sent.sum(axis=1)], 6)
    guess = ecmem.estimate(lambda rows: (rows.week < messages).astype(int), log, columns=WEEKS)
    assert guess.low < chances[messages] < guess.high


def test_no_gain_is_claimed_where_a_product_of_inputs_confounds():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(1500, 5))).add_prefix("x")
    columns = {"obs": list(log), "action": "drug", "reward": "health"}
    risk = log.x1 * log.x3
    log["drug"] = (rng.random(1500) < np.clip(0.5 + 0.3 * risk, 0.1, 0.9)).astype(int)
    log["health"] = 3 * risk + rng.normal(size=1500)
    guess = ecmem.estimate(1, log, columns=columns)
    assert -0.15 < guess.gain_low < 0 < guess.gain_high < 0.15


def test_the_best_of_many_useless_actions_is_printed_with_a_wider_interval():
    rng = np.random.default_rng(0)
    log = offers(1000).assign(offer=rng.integers(20, size=1000), gain=rng.normal(size=1000))
    guess = ecmem.estimate(lambda rows: rows.kind.eq("x").astype(int), log, columns=OFFERS)
    low = float(re.search(r"would gain \S+ \((\S+) to .* picked from 20", str(guess))[1])
    assert low < min(guess.rivals.gain_low.max() - 0.05, 0)


def test_no_interval_has_no_width():
    log = offers(300)
    guess = ecmem.estimate("call", log.assign(gain=log.offer == "ask"), columns=OFFERS)
    assert guess.low == 0 < guess.high < 0.05
    with pytest.warns(ecmem.DataWarning, match="too few"):
        guess = ecmem.estimate("call", log.assign(gain=0), columns=OFFERS)
    assert (guess.low, guess.high, guess.method) == (0, 1, "none")


def test_a_gain_near_the_lowest_return_allows_for_the_error_in_the_logs_own_mean():
    """This small log earned less than its policy does, by more than never sending earns."""
    logged = CHANCES @ [1, 4, 6, 4, 1] / 16
    logs = (weeks(60, seed) for seed in range(100))
    unlucky = next(log for log in logs if log.bought.mean() < logged - CHANCES[0] - 0.02)
    guess = ecmem.estimate(0, unlucky, columns=WEEKS)
    assert guess.low == 0
    assert guess.gain_low < CHANCES[0] - logged < -guess.logged


def test_a_small_log_of_long_episodes_does_not_take_early_actions_for_idle():
    """Each of 24 messages adds as little to an outcome at the end, so sending all gains 1.5."""
    warnings.simplefilter("ignore", ecmem.DataWarning)  # it doubts so small a log
    held = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        sent = rng.integers(2, size=(100, 24))
        log = pd.DataFrame({"id": np.repeat(range(100), 24), "week": np.tile(range(24), 100)})
        log["sent"] = sent.ravel()
        log["bought"] = np.repeat(sent.sum(axis=1) / 8 + rng.normal(0, 2, 100), 24)
        guess = ecmem.estimate(1, log, columns=WEEKS)
        held += guess.gain_low < 1.5 < guess.gain_high
    assert held >= 9

"""The policy that the default learns from a log."""

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import ecmem
from ecmem.policy.distributions import softmax
from experiments.logs.simulators import SIMS
from tests.logs.logs import (
    CHANCES,
    NO_WEEK,
    OFFERS,
    WEEKS,
    ages_and_weeks,
    doses,
    offers,
    right_offers,
    train,
    weeks,
)

AGES = {"obs": ["age"], "action": "drug", "reward": "health"}


def test_it_takes_the_right_action_by_the_logs_own_labels(offers_run):
    later = offers(500, seed=1)
    assert np.mean(offers_run.policy(later) == right_offers(later)) > 0.97
    assert offers_run.policy(np.array([0.8, 1, 0])) == 1
    assert offers_run.predict({"size": -0.5, "kind": "x"}) == ("ask", None)


def test_it_does_not_memorise_a_small_log():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(300, 20))).add_prefix("x")
    columns = {"obs": list(log), "action": "drug", "reward": "health"}
    log["drug"] = (rng.random(300) < 0.15).astype(int)
    log["health"] = log.x0 + 3 * log.drug + rng.normal(size=300)
    assert train(log, columns, eval_episodes=0).policy(log).mean() > 0.97


def test_confounding_that_is_recorded_does_not_mislead_it():
    """The drug helps everyone, and those who get it do worse."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=1500)
    drug = (rng.random(1500) < np.where(age > 0, 0.85, 0.15)).astype(int)
    log = pd.DataFrame({"age": age, "drug": drug})
    log["health"] = np.where(age > 0, -3, 0) + 0.6 * drug + rng.normal(size=1500)
    assert log.groupby("drug").health.mean().diff()[1] < -1
    assert train(log, AGES, eval_episodes=0).policy(log).mean() > 0.95


def test_given_probabilities_undo_confounding_that_is_not_recorded():
    rng = np.random.default_rng(0)
    frail = rng.random(3000) < 0.5
    chance = np.where(frail, 0.8, 0.2)
    drug = (rng.random(3000) < chance).astype(int)
    log = pd.DataFrame({"age": rng.random(3000), "drug": drug})
    log["health"] = np.where(frail, -2, 0) + 0.6 * drug + rng.normal(0, 0.3, 3000)
    log["chance"] = np.where(drug, chance, 1 - chance)
    assert train(log, AGES, eval_episodes=0).policy(log).mean() < 0.05
    assert train(log, AGES | {"action_prob": "chance"}, eval_episodes=0).policy(log).mean() > 0.95


def test_it_takes_an_action_only_where_the_log_did_unless_told_to_extrapolate():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"age": rng.uniform(20, 90, 1000)})
    log["drug"] = np.where(log.age < 70, rng.integers(2, size=1000), 0)
    log["health"] = log.drug + rng.normal(0, 0.3, 1000)
    rows = pd.DataFrame({"age": [30, 68, 72, 85]})
    run = train(log, AGES, eval_episodes=0)
    assert run.policy(rows).tolist() == [1, 1, 0, 0]
    assert run.decide(rows.loc[[3] * 50], explore=1).action.max() == 0
    assert train(log, AGES, eval_episodes=0, extrapolate=True).policy(rows).tolist() == [1] * 4


def test_where_the_log_follows_a_fixed_rule_it_falls_back_on_that_rule():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"age": rng.integers(20, 80, 1000), "health": rng.normal(size=1000)})
    log["drug"] = log.age.between(35, 60).astype(int)
    run = train(log, AGES, eval_episodes=0)
    assert (run.policy(log) == log.drug).all()
    assert "the log's own policy" in run.findings()


def test_it_finds_the_best_of_a_hundred_actions_though_that_is_a_rare_one():
    rng = np.random.default_rng(0)
    drug = np.append(rng.integers(99, size=2500), [99] * 10)
    log = pd.DataFrame(
        {"age": rng.random(2510), "drug": [f"d{each}" for each in rng.permutation(100)[drug]]}
    )
    log["health"] = np.where(drug == 99, 3, 0) + rng.normal(size=2510)
    assert set(train(log, AGES, eval_episodes=0).policy(log)) == {log.drug.iloc[-1]}


def test_it_obeys_a_mask_even_toward_an_action_that_it_would_avoid(offers_run):
    assert offers_run.policy({"size": 0.9, "kind": "x"}, mask=[1, 0]) == "ask"


def test_it_finds_a_dose_among_those_that_were_given(doses_run):
    rows = doses(300, seed=1)
    given = np.ravel(doses_run.policy(rows))
    assert np.sqrt(np.mean((given - 5 - 2 * rows.marker) ** 2)) < 0.5
    assert np.isin(given, np.float32(doses(1000).dose)).all()


def test_it_uses_history_and_also_acts_well_without(weeks_run):
    state = None
    sent = []
    for week in range(4):
        action, state = weeks_run.predict({"week": week}, state)
        sent.append(action)
    assert state is not None
    assert sum(sent) == 3
    assert sum(weeks_run.policy({"week": week}) for week in range(4)) == 3


def test_with_history_off_it_has_no_state_and_still_avoids_the_fourth_message():
    run = train(weeks(1000), WEEKS, history=False, eval_episodes=0)
    assert run.predict({"week": 0})[1] is None
    assert sum(run.policy({"week": week}) for week in range(4)) == 3


def test_a_number_of_steps_lets_it_see_so_far_back():
    """The last step pays for repeating the cue of two steps before."""
    rng = np.random.default_rng(0)
    cues, actions = rng.integers(2, size=(2, 500, 6))
    log = pd.DataFrame({"id": np.repeat(np.arange(500), 6), "cue": cues.ravel()})
    log["action"] = actions.ravel()
    log["paid"] = (actions == np.pad(cues, [(0, 0), (2, 0)])[:, :6]).ravel()
    columns = {"obs": ["cue"], "action": "action", "reward": "paid", "episode": "id"}
    run = train(log, columns, ends="terminated", history=2, eval_episodes=0)
    state = None
    for step in range(6):
        chosen, state = run.predict(cues[:, step, None], state)
    assert (chosen == cues[:, 3]).all()


@pytest.mark.parametrize("rows", [1, 3, 12, 40])
def test_a_tiny_log_gives_a_policy_among_its_actions(rows):
    log = offers(rows)
    assert set(train(log, OFFERS).policy(offers(50, seed=1))) <= set(log.offer)


def test_a_log_with_nothing_to_learn_gives_a_policy():
    log = offers(100).assign(gain=0.0, size=1.0, kind="x")
    with pytest.warns(ecmem.DataWarning, match="too few"):
        assert train(log, OFFERS).estimate().gain == 0


@pytest.mark.parametrize("scale", [1e-9, 1e12])
def test_the_unit_of_the_reward_does_not_matter(scale):
    log = offers(400)
    run = train(log.assign(gain=scale * log.gain), OFFERS, eval_episodes=0)
    assert np.mean(run.policy(log) == right_offers(log)) > 0.95


def test_one_endless_episode_is_learnt_from():
    rng = np.random.default_rng(0)
    memory = ecmem.EpisodicMemory(600, spaces.Discrete(3), spaces.MultiBinary(2))
    obs = rng.integers(3, size=601)
    actions = rng.integers(2, size=(600, 2))
    for step in range(600):
        reward = float(actions[step, 0] == (obs[step] == 2)) + actions[step, 1]
        memory.add(obs[step], actions[step], reward, obs[step + 1], False, False)
    assert train(memory).policy(np.arange(3)).tolist() == [[0, 1], [0, 1], [1, 1]]


def test_bad_settings_and_a_log_that_is_all_pending_are_refused():
    with pytest.raises(ecmem.InputError, match="history must be auto"):
        train(offers(50), OFFERS, history="long")
    with pytest.raises(ecmem.InputError, match="regrets has no setting 'histroy'"):
        train(offers(50), OFFERS, histroy=2)
    with pytest.raises(ecmem.InputError, match="pending"):
        train(weeks(20).assign(bought=np.nan), WEEKS)


def test_a_log_of_coin_tosses_has_no_policy_of_its_own_to_fall_back_on():
    for seed in range(12):
        log = offers(200, seed, chances=(0.5, 0.5, 0))
        log["gain"] = np.random.default_rng(seed).normal(size=200)
        assert "own policy" not in train(log, OFFERS, eval_episodes=0).findings()


def test_where_no_policy_without_history_matches_the_log_it_draws_as_the_log_did():
    run = train(ages_and_weeks(1000), NO_WEEK, eval_episodes=0)
    rows = pd.DataFrame({"age": np.full(5000, 40)})
    sent = sum(run.policy(rows) for _ in range(4))
    logged = CHANCES @ [1, 4, 6, 4, 1] / 16
    assert CHANCES[sent].mean() == pytest.approx(logged, abs=0.03)
    assert "draws each action at random" in run.findings()

    state = None
    sent = 0
    for _ in range(4):
        action, state = run.predict({"age": 40}, state)
        sent += action
    assert sent == 3

    later = ages_and_weeks(500, seed=1)
    guess = run.estimate(later, history=False)
    assert guess.gain_low < 0 < guess.gain_high
    assert run.estimate(later, history=False) == guess


def test_it_finds_an_effect_that_only_a_product_of_two_inputs_tells():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(2000, 30))).add_prefix("x")
    columns = {"obs": list(log), "action": "drug", "reward": "health"}
    log["drug"] = rng.integers(2, size=2000)
    log["health"] = 0.7 * log.drug * log.x3 * log.x7 + rng.normal(size=2000)
    chosen = train(log, columns, eval_episodes=0).policy(log)
    effects = log.x3 * log.x7
    assert chosen @ effects > 0.85 * effects.clip(lower=0).sum()


def test_a_small_log_from_staff_who_choose_well_is_not_replaced_by_something_worse():
    slopes = 0.3 * np.random.default_rng(1).normal(size=(6, 4))
    cases = pd.DataFrame(np.random.default_rng(2).normal(size=(2400, 6))).add_prefix("x")
    effects = cases.to_numpy() @ slopes
    chances = 0.9 * softmax(6 * effects) + 0.025
    columns = {"obs": list(cases), "action": "choice", "reward": "result"}
    for seed in range(6):
        rng = np.random.default_rng(seed)
        rows = rng.choice(len(cases), 400, replace=False)
        taken = rng.multinomial(1, chances[rows]).argmax(axis=1)
        results = effects[rows, taken] + rng.normal(size=400)
        run = train(cases.iloc[rows].assign(choice=taken, result=results), columns, eval_episodes=0)
        earned = effects[np.arange(len(cases)), run.policy(cases)]
        assert earned.mean() > np.sum(chances * effects, axis=1).mean()
        assert "the log's own" in run.findings()


def test_where_staff_are_right_about_one_input_it_still_learns_what_they_miss():
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.normal(size=(2000, 2)), columns=["seen", "missed"])
    log["drug"] = (rng.logistic(size=2000) < log.seen).astype(int)
    log["health"] = log.drug * (log.seen + log.missed) + rng.normal(size=2000)
    run = train(log, AGES | {"obs": ["seen", "missed"]}, eval_episodes=0)
    assert np.mean(run.policy(log) == (log.seen + log.missed > 0)) > 0.9


def test_a_chance_pattern_in_the_logs_tosses_does_not_excuse_a_policy_that_loses_to_it():
    simulator = SIMS["saturation, no week"]
    run = train(simulator.log(2000, seed=22_000), simulator.columns, eval_episodes=0)
    assert "draws each action at random" in run.findings()

"""What `explain` says of credit."""

from itertools import combinations

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.memory.redistribution.effects import best_levels
from experiments.credit import tasks
from experiments.credit.memories import LATE, PROMPT, delayed, paid_by, played_at_random
from tests.probes import STEER, TINY


def test_explain_names_what_carries_the_credit_and_changes_nothing():
    memory, _ = paid_by(LATE["a lump and running costs"][0], count=100)
    report = memory.explain()
    assert (report.in_use, report.explained > 0.99) == (True, True)
    assert set(report.inputs) == {"obs[0]", "obs[1]", "action[0]"}
    assert "credit" not in memory.get([0])
    paid_bars, credited = (axes.patches for axes in report.plot(episode=3).axes)
    steps = slice(60, 80)
    assert [x.get_height() for x in paid_bars] == memory.get(memory.ids())["reward"][steps].tolist()
    assert [x.get_height() for x in credited] == memory.redistribute()[steps].tolist()


def test_a_fit_that_was_never_used_is_worded_as_that():
    memory, _ = delayed(10)
    assert memory.explain().fresh
    assert "A fresh fit would move rewards" in memory.explain().reason
    assert "Credit is on" not in str(memory.explain())
    memory.redistribute()
    assert not memory.explain().fresh
    assert memory.explain().reason.startswith("Credit is on")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["a noisy sum", "bought or not"])
def test_noise_makes_no_idle_input_a_cause(kind, seed):
    memory, _ = paid_by(LATE[kind][0], seed=seed)
    memory.redistribute("sums")  # which gives every input some weight
    assert (
        {"obs[0]", "action[0]"} <= set(memory.explain().inputs) <= {"obs[0]", "obs[1]", "action[0]"}
    )


def test_the_rivals_are_listed_with_their_held_out_scores():
    memory, _ = played_at_random(tasks.EasyPlusXor(), 3000)
    rivals = memory.explain().rivals.set_index("rival")
    assert rivals.index[rivals.chosen].tolist() == ["interactions"]
    assert rivals.explained["interactions"] > 0.99
    assert rivals.explained["sums"] == pytest.approx(0.5, abs=0.15)
    assert rivals.excess["sums"] > 3 * rivals.standard_error["sums"]


def test_effects_say_which_action_helps_at_which_inputs():
    memory, _ = played_at_random(tasks.SendAndDose(), 6000)
    effects = memory.explain().effects.set_index(["input", "action"])[["low", "middle", "high"]]
    assert set(effects.index.get_level_values("input")) == {"obs[0]", "obs[2]"}
    sending = effects.loc["obs[0]", "action=1"] - effects.loc["obs[0]", "action=0"]
    np.testing.assert_allclose(sending[["low", "middle", "high"]], [-2 / 3, 0, 2 / 3], atol=0.1)


def summed(obs, actions, earned, action_space):
    """Episodes of 10 of those steps, paid at their ends."""
    memory = ecmem.EpisodicMemory(len(obs), spaces.Box(-1, 1, obs.shape[1:]), action_space)
    for rows in np.arange(len(obs)).reshape(-1, 10):
        paid = np.r_[np.zeros(9), earned[rows].sum()]
        memory.add_episode(obs[[*rows, rows[-1]]], actions[rows], paid, terminated=True)
    return memory


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scales_the_action", [False, True])
def test_a_clock_is_a_cause_only_if_it_changes_what_an_action_earns(scales_the_action, seed):
    rng = np.random.default_rng(seed)
    day = np.tile(np.arange(10) / 10, 300)
    obs = np.c_[rng.uniform(-1, 1, 3000), day]
    actions = rng.uniform(-1, 1, (3000, 1))
    earned = 3 - (actions[:, 0] - obs[:, 0]) ** 2 + rng.normal(0, 0.1, 3000)
    if scales_the_action:
        earned += 4 * day * actions[:, 0]
    memory = summed(obs, actions, earned, spaces.Box(-1, 1, (1,)))
    memory.redistribute("sums")
    report = memory.explain()
    assert {"obs[0]", "action[0]"} <= set(report.inputs)
    assert ("obs[1]" in report.inputs) == scales_the_action
    assert not [table for table in report.tables if (table.part, table.input) == ("any", "obs[1]")]


def test_an_action_gets_no_credit_for_the_states_in_which_it_tends_to_be_taken():
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (4000, 2))
    is_sent = rng.random(4000) < np.where(obs[:, 1] > 0, 0.9, 0.1)
    earned = 2 * obs[:, 1] + np.where(is_sent, obs[:, 0], 0)
    report = summed(obs, 5 + is_sent, earned, spaces.Discrete(2, start=5)).explain()
    effects = report.effects.set_index(["input", "action"]).drop(columns=["ranges", "margin"])
    sending = effects.loc["obs[0]", "action=6"] - effects.loc["obs[0]", "action=5"]
    np.testing.assert_allclose(sending, [-2 / 3, 0, 2 / 3], atol=0.05)
    assert "action 6 earns 0.6" in str(report)


@pytest.mark.parametrize("good_day", [0, 3, 9])
def test_an_effect_on_one_day_is_not_averaged_with_the_days_beside_it(good_day):
    day = np.tile(np.arange(10.0), 400)
    sent = np.random.default_rng(0).integers(2, size=4000)
    earned = sent * np.where(day == good_day, 3, -0.5)
    report = summed(day[:, None], sent, earned, spaces.Discrete(2)).explain()
    assert f"action 1 earns 3 more where obs[0] is {good_day}\n" in str(report)
    assert f"obs[0] is {good_day}" in report.effects["ranges"][0].split("; ")


@pytest.mark.parametrize("seed", range(5))
def test_the_levels_are_those_that_a_search_of_all_ranges_finds(seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(8, size=200).astype(float)
    effects = rng.normal(size=(3, 8))[:, values.astype(int)] + rng.normal(size=(3, 200))

    def unexplained(masks):
        return sum(effects[:, mask].var(axis=1).sum() * mask.sum() for mask in masks)

    cuts = combinations(range(1, 8), 2)
    ranges = [[values < a, (a <= values) & (values < b), b <= values] for a, b in cuts]
    np.testing.assert_array_equal(best_levels(values, effects), min(ranges, key=unexplained))


def test_an_amount_that_is_best_in_the_middle_is_said_to_be_and_in_any_state():
    rng = np.random.default_rng(0)
    doses = rng.uniform(-1, 1, (3000, 1))
    memory = summed(rng.uniform(-1, 1, (3000, 2)), doses, -(doses[:, 0] ** 2), spaces.Box(-1, 1))
    effects = memory.explain().effects.set_index("action")["middle"]
    gain = effects["action[0] middle"] - effects[["action[0] low", "action[0] high"]]
    np.testing.assert_allclose(gain, 4 / 9, atol=0.05)
    assert "where" not in str(memory.explain()).split("the other actions:")[1].split("Of held")[0]


def test_each_part_of_a_tuple_of_actions_has_effects_of_its_own():
    rng = np.random.default_rng(0)
    parts = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))])
    memory = ecmem.EpisodicMemory(1500, spaces.Box(-1, 1, (1,)), parts)
    for _ in range(300):
        sent = rng.integers(2, size=5)
        doses = rng.random((5, 1))
        paid = np.r_[np.zeros(4), sent.sum() - 3 * doses.sum()]
        memory.add_episode(rng.uniform(-1, 1, (6, 1)), (sent, doses), paid, terminated=True)
    effects = memory.explain().effects.set_index("action")["middle"]
    assert effects["action[0]=1"] - effects["action[0]=0"] == pytest.approx(1, abs=0.05)
    assert effects["action[1][0] high"] - effects["action[1][0] low"] == pytest.approx(-2, abs=0.1)


def test_a_fit_that_won_on_noisy_payments_names_what_it_rests_on():
    reports = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        obs = rng.choice([-1.0, 1.0], (6000, 2))
        sent = rng.integers(2, size=6000)
        earned = (2 * sent - 1) * obs[:, 0] + rng.normal(0, 3.2, 6000)
        reports.append(summed(obs, sent, earned, spaces.Discrete(2)).explain())
    named = [set(report.inputs) for report in reports if report.in_use]
    assert len(named) >= 3
    assert all(inputs == {"action", "obs[0]"} for inputs in named)


def test_an_action_that_was_never_taken_at_a_level_has_no_effect_there():
    rng = np.random.default_rng(0)
    obs = rng.uniform(-1, 1, (3000, 1))
    is_sent = (rng.random(3000) < 0.5) & (obs[:, 0] > -0.2)
    memory = summed(obs, is_sent.astype(int), np.where(is_sent, obs[:, 0], 0), spaces.Discrete(2))
    sending = memory.explain().effects.set_index("action").loc["action=1"]
    assert sending[["low", "middle", "high"]].isna().tolist() == [True, False, False]


def test_what_no_model_predicts_is_not_declared_to_be_noise():
    report = paid_by(PROMPT["a coin"])[0].explain()
    assert "a cause that these models cannot fit" in report.reason
    assert (report.in_use, report.inputs, len(report.effects)) == (False, [], 0)


def test_a_run_that_learnt_from_rewards_as_paid_does_not_say_that_credit_is_on():
    settings = TINY | {"warmup_steps": 1000, "reward_delay": "episode", "eval_episodes": 0}
    report = ecmem.train(
        STEER, "em-td3", 1000, redistribute=False, progress=False, **settings
    ).explain()
    assert not report.in_use
    assert "Credit is on" not in str(report)
    assert "A fresh fit would move rewards" in report.reason

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ecmem
from ecmem.returns.rules import Estimates, Rule, Steps
from tests.twins import (
    constant,
    counting_memory,
    histories,
    one_value,
    play,
    rule_options,
    two_values,
)

CASES = json.loads((Path(__file__).parents[1] / "data/sweep_cases.json").read_text())
OPTIONS = {
    "max": {"rule": "max"},
    "blend_0_8": {"rule": "blend", "blend": 0.8},
    "twin_floor": {"rule": "twin", "floor": True},
    "twin_floor_horizon_5": {"rule": "twin", "floor": True, "horizon": 5},
}


def targets(memory):
    return memory.get(memory.ids())["target"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: len(case["rewards"]))
@pytest.mark.parametrize("name", OPTIONS)
def test_full_sweeps_match_the_released_gem_code(case, name):
    memory = counting_memory([len(case["rewards"])], terminated=True, gamma=case["gamma"])
    memory.update(memory.ids(), reward=case["rewards"])
    values = (
        np.transpose(case["next_values"]) if "twin" in name else np.array(case["next_values"][0])
    )
    memory.sweep(lambda next_obs: values[next_obs[:, 0].astype(int) - 1], **OPTIONS[name])
    np.testing.assert_allclose(targets(memory), case[name], atol=1e-4)


@given(histories, rule_options, st.booleans())
def test_full_sweeps_match_the_slow_twin(history, options, values_given):
    memory, slow = play(history)
    value_fn = two_values if options["rule"] == "twin" else one_value
    values = value_fn(memory.get(memory.ids())["next_obs"])
    memory.sweep(values if values_given else value_fn, **options)
    expected = [slow.target(step, value_fn, **options) for step in slow.live()]
    np.testing.assert_allclose(targets(memory), expected, atol=1e-9)


def test_a_time_limit_bootstraps_from_the_true_last_observation():
    memory = counting_memory([1], gamma=0.9)
    memory.sweep(lambda next_obs: 10 * next_obs[:, 0])
    assert targets(memory) == pytest.approx([10])


def test_no_zero_tail_competes_with_negative_values():
    memory = counting_memory([3], reward=-1, gamma=1)
    memory.sweep(constant(-10))
    assert targets(memory).tolist() == [-11, -11, -11]


def chain(length, rng):
    return Steps(rng.normal(size=length), np.zeros(length, bool), np.r_[1:length, -1])


@pytest.mark.parametrize("rule", ["max", "blend", "twin"])
@pytest.mark.parametrize("horizon", [None, 4])
def test_a_trace_of_zero_cuts_the_trajectory_there(rule, horizon):
    rng = np.random.default_rng(0)
    steps = chain(30, rng)
    trace = (rng.random(30) < 0.7).astype(float)
    values = rng.normal(size=(30, 2) if rule == "twin" else 30)
    rule = Rule(rule, horizon)
    cut = steps._replace(successors=np.where(trace > 0, steps.successors, -1))
    np.testing.assert_allclose(
        rule.targets(steps, Estimates(values, trace), 0.9),
        rule.targets(cut, Estimates(values), 0.9),
    )


@pytest.mark.parametrize("horizon", [None, 9])
def test_a_trace_and_a_bonus_enter_as_the_formula_says(horizon):
    rng = np.random.default_rng(1)
    steps = chain(9, rng)
    values, trace, bonus = rng.random((3, 9))
    expected = [steps.rewards[8] + 0.9 * values[8]]
    for t in reversed(range(8)):
        share = 0.7 * trace[t]
        onward = (1 - share) * values[t] + share * (expected[0] + bonus[t])
        expected.insert(0, steps.rewards[t] + 0.9 * onward)
    found = Rule("blend", horizon).targets(steps, Estimates(values, trace, bonus), 0.9)
    np.testing.assert_allclose(found, expected)


def test_twins_that_agree_give_the_max_rule_also_with_a_trace_and_a_bonus():
    rng = np.random.default_rng(2)
    steps = chain(40, rng)
    values, trace, bonus = rng.random((3, 40))
    twin = Rule("twin").targets(steps, Estimates(np.c_[values, values], trace, bonus), 0.9)
    single = Rule("max").targets(steps, Estimates(values, trace, bonus), 0.9)
    np.testing.assert_allclose(twin, np.c_[single, single])


def best_return(rewards, discounts, values):
    returns = []
    onward = -np.inf
    for reward, discount, value in zip(rewards[::-1], discounts[::-1], values[::-1], strict=True):
        onward = reward + discount * max(value, onward)
        returns.append(onward)
    return returns[::-1]


@given(histories)
def test_a_rule_of_ones_own_sees_each_trajectory_in_time_order(history):
    memory, slow = play(history)
    ecmem.register_rule("best", best_return)
    expected = [slow.target(step, one_value, rule="max") for step in slow.live()]
    for rule in ("best", best_return, f"{__name__}:best_return"):
        memory.sweep(one_value, rule=rule)
        np.testing.assert_allclose(targets(memory), expected)


@pytest.mark.parametrize(
    ("value_fn", "options", "message"),
    [
        (one_value, {"rule": "blnd"}, "did you mean 'blend'"),
        (one_value, {"horizon": 0}, "horizon"),
        (one_value, {"blend": 1.5}, "blend"),
        (one_value, {"rule": "lean", "rise": 0.1}, "rise must be at least blend"),
        (one_value, {"rule": "twin"}, r"needs \(5, 2\)"),
        (lambda _: np.zeros(4), {}, r"needs \(5,\)"),
        (lambda _: np.zeros((5, 2, 2)), {}, r"needs \(5, 2\)"),
        (constant(np.nan), {}, "nan for step 0"),
        (lambda _: None, {}, "must be numbers"),
        (one_value, {"rule": lambda *_: [1.0]}, "one finite target"),
    ],
)
def test_a_bad_sweep_is_refused_and_keeps_the_targets(value_fn, options, message):
    memory = counting_memory([5])
    memory.sweep(constant(3))
    before = targets(memory)
    with pytest.raises(ecmem.InputError, match=message):
        memory.sweep(value_fn, **options)
    np.testing.assert_array_equal(targets(memory), before)


@pytest.mark.parametrize("rule", ["one-step", "max", "blend"])
def test_the_value_after_a_terminated_step_may_be_anything(rule):
    memory = counting_memory([1], terminated=True)
    memory.sweep(constant(np.nan), rule=rule)
    assert targets(memory).tolist() == [1]


def test_a_full_sweep_calls_the_value_function_in_bounded_batches():
    memory = counting_memory([20_000], capacity=20_000)
    sizes = []
    memory.sweep(lambda next_obs: sizes.append(len(next_obs)) or next_obs, rule="one-step")
    assert max(sizes) < sum(sizes) == 20_000
    np.testing.assert_allclose(targets(memory), 1 + 0.99 * np.arange(1, 20_001))


@pytest.mark.parametrize(
    ("trace", "last_reward", "terminated", "lambda_"),
    [(0.8, -9, True, 0), (1, -9, True, 0.5), (0.8, 9, True, 0.72), (0.8, -9, False, 0.4)],
    ids=["a slip", "a greedy fall", "a lucky find", "a bad step that goes on"],
)
def test_only_a_slip_cuts_a_trace_wholly(trace, last_reward, terminated, lambda_):
    steps = Steps(np.array([0.0, last_reward]), np.array([False, terminated]), np.array([1, -1]))
    estimates = Estimates(np.array([2.0, 0.0]), np.array([trace, 1.0]))
    first, _ = Rule("lean", blend=0.5, cuts_slips=True).targets(steps, estimates, 1.0)
    assert first == pytest.approx((1 - lambda_) * 2 + lambda_ * last_reward)

"""One `Policy` acts for every agent: on whole batches, with probabilities, from any thread."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.agents.table import resolve
from ecmem.core.actions import Choices
from ecmem.learning.acting import ActingCopy
from ecmem.policy.base import Policy
from ecmem.policy.calls import Request
from ecmem.policy.distributions import Deterministic
from tests.probes import STEER, TINY, drift, python, steering

OBSERVATIONS = spaces.Box(-1, 1, (3,))
DISCRETE = spaces.Discrete(4, start=2)
LOPSIDED = spaces.Box(2, 6, (1,))
DOORS = "tests.probes:Doors"


def acting_copy(name, action_space, **settings):
    """With random weights, and past its warm-up."""
    recipe = resolve(name, {"hidden": 8, "memory_size": 9, **settings}, action_space)
    agent = ActingCopy(OBSERVATIONS, action_space, recipe=recipe, seed=0)
    for policy in (agent.policy.current, agent.policy.greedy):
        size = len(policy.network.weights.packed)
        policy.network.load(np.random.default_rng(1).normal(0, 0.3, size).astype("f"))
    agent.steps = 15_000
    return agent


def repeated(rows):
    return np.tile(np.float32([0.3, -0.5, 0.1]), (rows, 1))


@pytest.mark.parametrize(
    ("name", "settings"),
    [("em-dqn", {}), ("dqn", {"categorical": True}), ("ppo", {}), ("bc", {}), ("nec", {})],
)
def test_a_discrete_action_s_probability_is_how_often_it_is_drawn(name, settings):
    agent = acting_copy(name, DISCRETE, **settings)
    mask = np.tile([True, False, True, True], (20_000, 1))
    decision = agent.policy(repeated(20_000), None, mask, agent.rng)
    assert set(decision.action) == {2, 4, 5}
    for action in (2, 4, 5):
        taken = decision.action == action
        np.testing.assert_allclose(decision.prob[taken], taken.mean(), atol=0.015)
    assert (agent.policy(repeated(3), None, mask[:3]).prob == 1).all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("td3", {"exploration_noise": 0.8}), ("sac", {}), ("ppo", {}), ("sac", {"warmup_steps": 1e6})],
)
def test_a_continuous_action_s_density_is_in_the_environment_s_units(name, settings):
    agent = acting_copy(name, LOPSIDED, **settings)
    decision = agent.policy(repeated(100_000), None, None, agent.rng)
    actions = decision.action[:, 0]
    low, high = np.quantile(actions[(actions > 2) & (actions < 6)], [0.3, 0.7])
    inside = (low < actions) & (actions < high)
    assert np.mean(inside / decision.prob) == pytest.approx(high - low, rel=0.03)
    if name != "sac":  # a clipped action has its whole tail's probability
        at_bound = actions == 6
        np.testing.assert_allclose(decision.prob[at_bound], at_bound.mean(), atol=0.005)
        assert at_bound.any()


@pytest.mark.parametrize("name", ["em-td3", "gem", "sac", "ppo", "vae-bc", "bear"])
def test_a_row_s_greedy_action_does_not_depend_on_its_batch(name):
    agent = acting_copy(name, spaces.Box(-2, 6, (2,)), hidden=(64, 64))
    obs = np.random.default_rng(0).uniform(-1, 1, (300, 3)).astype("f")
    one_by_one = [agent.act(row, deterministic=True) for row in obs]
    np.testing.assert_array_equal(agent.policy(obs).action, one_by_one)
    assert agent.policy(obs[:0]).action.shape == (0, 2)


class Alternating(Policy):
    """It counts its calls in its state, and takes the count's parity."""

    codec = Choices(spaces.Discrete(2))

    def distribution(self, obs, state, mask, rng):
        return Deterministic(np.zeros(len(obs), int) if state is None else state[:, 0] % 2)

    def initial_state(self, rows):
        return np.zeros((rows, 1), int)

    def next_state(self, state, obs, encoded):
        return state + 1


def test_a_state_begins_anew_in_the_rows_whose_episodes_do():
    policy = Alternating()
    request = Request(repeated(3), None, OBSERVATIONS, spaces.Discrete(2))
    actions, state = request.answer(policy, request.state_for(policy, None, None), None)
    assert actions.tolist() == [0, 0, 0]
    actions, state = request.answer(policy, request.state_for(policy, state, [0, 1, 0]), None)
    assert (actions.tolist(), state[:, 0].tolist()) == ([1, 0, 1], [2, 1, 2])
    with pytest.raises(ecmem.InputError, match=r"state has shape \(2, 1\)"):
        request.state_for(policy, state[:2], None)
    with pytest.raises(ecmem.InputError, match="2 flags for 3"):
        request.state_for(policy, state, [True, False])


def test_predict_takes_one_observation_or_a_batch_as_stable_baselines3_does():
    run = drift()
    obs = np.array([[0.5], [-0.2]])
    action, state = run.predict(obs[0], None)
    actions, _ = run.predict(obs, state=state, episode_start=np.ones(2, bool), deterministic=True)
    assert state is None
    np.testing.assert_array_equal(actions, [action, run.policy(obs[1])])
    assert not np.array_equal(run.predict(obs, deterministic=False)[0], actions)


def test_a_vector_environment_of_one_discrete_observation_gets_a_batch_from_predict():
    run = ecmem.train("FrozenLake-v1", "mfec", 30, eval_episodes=0, progress=False)
    assert run.predict(np.array([3]))[0].tolist() == [run.policy(3)]


def as_in_a_vector_s_info(*rows):
    masks = np.empty(len(rows), object)
    masks[:] = rows
    return masks


FIRST = np.int8([1, 0, 0]), np.int8([0, 0, 1])
SECOND = np.int8([0, 1, 0]), np.int8([0, 1, 0])


@pytest.mark.parametrize(
    ("mask", "actions"),
    [
        (FIRST, [[0, 2], [0, 2]]),
        ([1, 0, 0, 0, 0, 1], [[0, 2], [0, 2]]),
        ([FIRST, SECOND], [[0, 2], [1, 1]]),
        (as_in_a_vector_s_info(FIRST, SECOND), [[0, 2], [1, 1]]),
        (([FIRST[0], SECOND[0]], [FIRST[1], SECOND[1]]), [[0, 2], [1, 1]]),
        ([np.concatenate(FIRST), np.concatenate(SECOND)], [[0, 2], [1, 1]]),
    ],
)
def test_a_batch_takes_masks_for_several_parts_in_each_of_their_forms(mask, actions):
    agent = acting_copy("ppo", spaces.MultiDiscrete([3, 3]))
    request = Request(repeated(2), mask, OBSERVATIONS, agent.action_space)
    assert request.answer(agent.policy, None, agent.rng)[0].tolist() == actions


def test_threads_that_share_a_run_each_get_their_own_mask_obeyed():
    run = ecmem.train(DOORS, "em-dqn", 0, eval_episodes=0, progress=False, **TINY)
    obs = np.ones(4, "f")

    def only(door):
        mask = np.arange(4) == door
        return {run.policy(obs, deterministic=turn % 2, mask=mask) for turn in range(300)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(only, range(4))) == [{0}, {1}, {2}, {3}]


@pytest.mark.slow
def test_an_opened_run_acts_and_exports_as_it_did_without_tensorflow():
    tasks = {"em-td3": STEER, "sac": STEER, "ppo": STEER, "bc": STEER}
    tasks |= {"em-dqn": DOORS, "nec": DOORS}
    for name, env in tasks.items():
        data = {"data": [steering()]} if name == "bc" else {}
        run = ecmem.train(env, name, 140, out=name, eval_episodes=0, progress=False, **TINY | data)
        obs = run.memory.get(run.memory.ids())["obs"]
        np.savez(name, obs=obs, greedy=run.policy(obs), drawn=run.policy(obs, deterministic=False))
    script = f"""
import sys, numpy as np, ecmem
for name in {list(tasks)}:
    run, expected = ecmem.load_run(name), np.load(name + ".npz")
    np.testing.assert_array_equal(run.predict(expected["obs"])[0], expected["greedy"])
    np.testing.assert_array_equal(run.policy(expected["obs"], False), expected["drawn"])
    if name != "nec":
        run.export(name + "-policy.npz")
assert "tensorflow" not in sys.modules, "it was loaded"
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_an_opened_run_is_evaluated_and_recorded_without_tensorflow():
    settings = TINY | {"eval_episodes": 3, "progress": False}
    run = ecmem.train(DOORS, "em-dqn", 200, out="run", **settings)
    recorded = run.record(2, explore=True)
    np.savez("expected", returns=run.evaluate(), actions=recorded.get(recorded.ids())["action"])
    script = """
import sys, numpy as np, ecmem
from ecmem.cli.main import main
run, expected = ecmem.load_run("run"), np.load("expected.npz")
np.testing.assert_array_equal(run.evaluate(), expected["returns"])
recorded = run.record(2, explore=True)
np.testing.assert_array_equal(recorded.get(recorded.ids())["action"], expected["actions"])
assert not main(["evaluate", "run"])
assert "tensorflow" not in sys.modules, "it was loaded"
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr

    biases = run.evaluate(metric="value_bias")
    np.testing.assert_array_equal(ecmem.load_run("run").evaluate(metric="value_bias"), biases)
    assert "value_bias" in ecmem.load_run("run").evaluate_episodes()[0]


def test_an_opened_run_s_agent_goes_on_from_its_acting_copy():
    trained = ecmem.train(STEER, "td3", 120, out="run", eval_episodes=0, progress=False, **TINY)
    run = ecmem.load_run("run")
    memory = run.memory
    drawn = [each.policy(np.zeros(1), deterministic=False) for each in (trained, run)]
    np.testing.assert_array_equal(*drawn)
    assert run.agent.memory is memory
    np.testing.assert_equal(run.agent.state_dict(), trained.agent.state_dict())

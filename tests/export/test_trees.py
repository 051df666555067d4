"""The exports of a policy that was learnt from a log."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces

import ecmem
from tests.logs.logs import DOSES, NO_WEEK, WEEKS, ages_and_weeks, doses, train, weeks


def from_npz(run):
    run.export("policy.npz")
    arrays = dict(np.load("policy.npz"))
    names = {}
    exec(str(arrays["source"]), names)
    return lambda obs, **more: names["act"](arrays, obs, **more)


def from_onnx(run):
    run.export("policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")

    def act(obs, **more):
        outputs = session.run(None, {"obs": obs, **more})
        return outputs if "state" in more else outputs[0]

    return act


EXPORTS = pytest.mark.parametrize("exported", [from_npz, from_onnx])


@EXPORTS
def test_doses_are_the_runs_own_even_beyond_the_logs_support(exported):
    run = train(doses(1500).query("dose > 4 or marker < 0"), DOSES, eval_episodes=0)
    assert len(run.agent.policy.learnt.chooser.support.levels)
    obs = np.random.default_rng(0).uniform(-3, 3, (500, 2)).astype(np.float32)
    np.testing.assert_array_equal(exported(run)(obs), run.policy(obs))


@EXPORTS
def test_with_a_state_it_acts_as_predict_and_without_as_policy(exported):
    run = train(weeks(600), WEEKS, eval_episodes=0)
    act = exported(run)
    own = None
    state = np.zeros_like(run.predict(np.zeros((40, 1)))[1])
    for obs in np.random.default_rng(0).integers(4, size=(5, 40, 1)).astype(np.float32):
        np.testing.assert_array_equal(act(obs), run.policy(obs))
        expected, own = run.predict(obs, own)
        actions, state = act(obs, state=state)
        np.testing.assert_array_equal(actions, expected)
        np.testing.assert_allclose(state, own)


@EXPORTS
def test_it_obeys_masks_and_holds_the_logs_names(exported):
    rng = np.random.default_rng(0)
    masks = rng.random((600, 3)) < [1, 0.7, 0.7]
    log = pd.DataFrame(masks, columns=["can_a", "can_b", "can_c"]).assign(x=rng.normal(size=600))
    taken = np.argmax(masks * rng.random((600, 3)), axis=1)
    log = log.assign(drug=np.array(["a", "b", "c"])[taken], gain=taken * np.sign(log.x))
    columns = {"obs": ["x"], "action": "drug", "reward": "gain", "action_mask": list(log)[:3]}
    run = train(log, columns, eval_episodes=0)
    obs = np.float32(log[["x"]])
    act = exported(run)
    np.testing.assert_array_equal(act(obs, mask=masks), run.policy(obs, mask=masks))
    np.testing.assert_array_equal(act(obs), run.policy(obs))
    assert (act(obs, mask=masks) != act(obs)).any()
    run.export("names.npz")
    assert json.loads(str(np.load("names.npz")["schema"]))["labels"] == ["a", "b", "c"]


@EXPORTS
def test_discrete_observations_and_several_switches(exported):
    rng = np.random.default_rng(0)
    memory = ecmem.EpisodicMemory(300, spaces.Discrete(3, start=1), spaces.MultiBinary(2))
    for obs, action in zip(rng.integers(1, 4, 300), rng.integers(2, size=(300, 2)), strict=True):
        memory.add(obs, action, float(action[0] == (obs == 2)) + action[1], obs, True, False)
    act = exported(train(memory, eval_episodes=0))
    assert act(np.arange(1, 4)).tolist() == [[0, 1], [1, 1], [0, 1]]


@EXPORTS
def test_it_draws_as_the_log_did_where_the_runs_policy_does(exported):
    run = train(ages_and_weeks(1000), NO_WEEK, eval_episodes=0)
    obs = np.full((4000, 1), 40, np.float32)
    assert exported(run)(obs).mean() == pytest.approx(0.5, abs=0.07)

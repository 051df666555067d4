"""An export that is given no mask obeys the one in its observations, as the run's policy does."""

from functools import partial

import gymnasium
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces

import ecmem
from ecmem.core.masks import permits

ONE_PART = spaces.Discrete(5)
TWO_PARTS = spaces.MultiDiscrete([2, 3])
FLAT = {"wrappers": ["FlattenObservation"]}
QUICK = {"eval_episodes": 0, "progress": False}


class Menu(gymnasium.Env):
    """Its mask has 5 options, whole or as a tuple of two. Any two parts keep an option each."""

    def __init__(self, actions, as_tuple=False):
        self.action_space = actions
        self.as_tuple = as_tuple
        masks = spaces.MultiBinary(5)
        if as_tuple:
            masks = spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
        self.observation_space = spaces.Dict({"a": spaces.Box(0, 1, (2,)), "action_mask": masks})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.shown(), {}

    def step(self, action):
        self.steps += 1
        return self.shown(), float(np.sum(action)), self.steps == 5, False, {}

    def shown(self):
        mask = np.zeros(5, np.int8)
        mask[self.np_random.integers([0, 2], [2, 5])] = 1
        features = self.np_random.random(2, np.float32)
        return {"a": features, "action_mask": (mask[:2], mask[2:]) if self.as_tuple else mask}


def as_the_environment_gives(obs):
    """A memory keeps a `Tuple` as a dict."""
    if isinstance(obs, dict) and isinstance(obs["action_mask"], dict):
        return obs | {"action_mask": tuple(obs["action_mask"].values())}
    return obs


def feeds_of(obs, name=None):
    if isinstance(obs, np.ndarray):
        return {name or "obs": obs}
    feeds = {}
    for key, part in obs.items() if isinstance(obs, dict) else enumerate(obs):
        feeds |= feeds_of(part, f"{name}/{key}" if name else key)
    return feeds


def exported(run):
    """The function that its .npz acts by, and a session of its ONNX file."""
    run.export("policy.npz", wrapped=True)
    run.export("policy.onnx", wrapped=True)
    arrays = dict(np.load("policy.npz"))
    names = {}
    exec(str(arrays["source"]), names)
    return partial(names["act"], arrays), onnxruntime.InferenceSession("policy.onnx")


def assert_exports_obey(run, actions):
    act, session = exported(run)
    steps = run.memory.get(run.memory.ids()[:40])
    obs = as_the_environment_gives(steps["obs"])

    expected = run.policy(obs)
    for mask, action in zip(steps["action_mask"], expected, strict=True):
        assert permits(mask, action, actions)
    assert (run.policy(obs, mask=np.ones(5)) != expected).any()
    np.testing.assert_array_equal(act(obs), expected)
    np.testing.assert_array_equal(session.run(None, feeds_of(obs))[0], expected)

    if "state" in [port.name for port in session.get_overridable_initializers()]:
        expected, state = run.predict(obs)
        zeros = np.zeros(state.shape)
        np.testing.assert_array_equal(act(obs, state=zeros)[0], expected)
        found = session.run(None, feeds_of(obs) | {"state": zeros})[0]
        np.testing.assert_array_equal(found, expected)

    if isinstance(obs, np.ndarray):  # as at an episode's end, they allow nothing
        ends = np.zeros_like(obs)
        np.testing.assert_array_equal(act(ends), run.policy(ends))
        np.testing.assert_array_equal(session.run(None, {"obs": ends})[0], run.policy(ends))


@pytest.mark.parametrize(
    ("agent", "actions", "as_tuple", "settings"),
    [
        pytest.param("dqn", ONE_PART, False, FLAT, id="flat"),
        pytest.param("ppo", TWO_PARTS, False, FLAT | {"frame_stack": 2}, id="flat-stacked"),
        pytest.param("dqn", TWO_PARTS, False, FLAT | {"history": 2}, id="flat-history"),
        pytest.param("dqn", ONE_PART, False, {"history": 2}, id="dict-history"),
        pytest.param("dqn", ONE_PART, False, {"frame_stack": 2}, id="dict-stacked"),
        pytest.param("dqn", TWO_PARTS, True, {}, id="dict-of-a-tuple"),
    ],
)
def test_a_network_s_export_finds_the_mask(agent, actions, as_tuple, settings):
    env = Menu(actions, as_tuple)
    ecmem.train(env, agent, 40, out="run", hidden=8, memory_size=2000, **QUICK | settings)
    run = ecmem.load_run("run")
    _, state = run.predict(run.memory.sample(1)["obs"])
    assert (state is not None) == ("history" in settings)
    assert_exports_obey(run, actions)


def test_the_export_of_a_log_s_policy_finds_the_mask():
    env = Menu(ONE_PART)
    log = ecmem.train(env, "mfec", 400, epsilon=1, **QUICK | FLAT).memory
    # Within the log's support it would take no forbidden action, even with no mask.
    run = ecmem.train(env, "regrets", 1, data=[log], extrapolate=True, **QUICK | FLAT)
    assert_exports_obey(run, ONE_PART)


def test_the_export_of_a_policy_that_draws_as_the_log_did_finds_the_mask():
    env = Menu(ONE_PART)
    log = ecmem.train(env, "mfec", 40, **QUICK | FLAT).memory
    run = ecmem.train(env, "regrets", 1, data=[log], **QUICK | FLAT)
    act, session = exported(run)
    steps = log.get(np.tile(log.ids(), 10))
    obs = steps["obs"]
    for drawn in run.policy(obs), act(obs), session.run(None, {"obs": obs})[0]:
        assert steps["action_mask"][np.arange(400), drawn].all()
        assert np.ptp(drawn.reshape(10, 40), axis=0).any()

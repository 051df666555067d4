import sys
import threading
import types

import gym
import gymnasium
import numpy as np
import pytest

import ecmem
from tests.comparisons import assert_same_run, snapshot
from tests.probes import DRIFTER, STEER, UNEVEN, Steer, drift, python


class Locked(Steer):
    """It cannot be copied."""

    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Louder(gymnasium.RewardWrapper):
    def __init__(self, env, gain=2):
        super().__init__(env)
        self.gain = gain

    def reward(self, reward):
        return self.gain * reward


class OldSteer(gym.Env):
    """The API from before Gym 0.26."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gym.spaces.Box(2.0, 6.0, (1,), np.float32)

    def __init__(self):
        self.inner = gymnasium.make(UNEVEN, disable_env_checker=True)

    def seed(self, seed):
        self.next_seed = seed

    def reset(self):
        return self.inner.reset(seed=self.next_seed)[0]

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.inner.step(action)
        info = {"TimeLimit.truncated": not terminated} if truncated else {}
        return obs, reward, terminated or truncated, info


@pytest.mark.parametrize("env", [Steer, lambda: Steer(), Steer(), Locked()], ids=range(4))
def test_ids_objects_and_factories_give_the_same_run(env):
    run, expected = (drift(each, eval_every=7) for each in (env, STEER))
    assert_same_run(run, expected)
    assert [r["eval_return"] for r in run.progress] == [r["eval_return"] for r in expected.progress]


def test_a_callback_can_evaluate_on_a_borrowed_environment():
    run = drift(Locked(), eval_every=7, on_evaluation=lambda run, _: run.evaluate(1))
    assert_same_run(run, drift())


def test_four_tuples_seed_and_time_limit_flags_of_the_old_gym_work():
    run = drift(OldSteer, 200)
    assert_same_run(run, drift(UNEVEN, 200))
    assert snapshot(run.memory)["truncated"].any()
    assert snapshot(run.memory)["terminated"].any()


def test_the_real_gym_gives_the_steps_that_gymnasium_gives():
    old = drift(gym.make("Pendulum-v1", disable_env_checker=True), 250)
    new = drift("Pendulum-v1", 250)
    for key in ("obs", "reward", "truncated"):
        np.testing.assert_allclose(snapshot(old.memory)[key], snapshot(new.memory)[key], atol=1e-3)
    assert snapshot(old.memory)["truncated"].sum() == 1


def test_an_id_that_only_the_old_gym_knows_works():
    gym.register("OldPendulum-v0", "gym.envs.classic_control:PendulumEnv", max_episode_steps=10)
    assert drift("gym:OldPendulum-v0").episodes == 4


def test_a_change_made_to_a_mujoco_object_holds_in_evaluation():
    env = gymnasium.make("Hopper-v5", max_episode_steps=20)
    normal = drift(env, 0).progress[-1]["eval_return"]
    env.unwrapped.model.opt.gravity[0] = 5
    assert drift(env, 0).progress[-1]["eval_return"] != normal


def test_env_kwargs_reach_ids_and_factories():
    for env in (STEER, Steer):
        assert drift(env, env_kwargs={"length": 4}).episodes == 10


@pytest.mark.parametrize(
    "wrapper",
    [{f"{__name__}:Louder": {"gain": 3}}, (Louder, {"gain": 3}), lambda env: Louder(env, 3)],
    ids=["text", "class", "function"],
)
def test_a_wrapper_changes_what_is_learnt_from_but_not_the_reported_return(wrapper):
    loud, plain = drift(wrappers=[wrapper], pace=0), drift(pace=0)
    np.testing.assert_allclose(
        snapshot(loud.memory)["reward"], 3 * snapshot(plain.memory)["reward"]
    )
    np.testing.assert_array_equal(loud.evaluate(2), plain.evaluate(2))


def with_a_list_of_actions(env):
    env.action_space = [0, 1]
    return env


def as_text(env):
    return gymnasium.wrappers.TransformObservation(env, str, gymnasium.spaces.Text(20))


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("Pendulm-v1", {}, "did you mean 'Pendulum-v1'"),
        ("Pendulum-v9", {}, "v9"),
        ("no_such_module:Env-v0", {}, "No module named"),
        ("a b", {}, "a b"),
        (42, {}, "must be an id"),
        (lambda: 42, {}, "returned 42"),
        (STEER, {"env_kwargs": {"nois": 1}}, "nois"),
        (Steer, {"env_kwargs": {"nois": 1}}, "nois"),
        (Steer(), {"env_kwargs": {"noise": 1}}, "already made"),
        (STEER, {"wrappers": ["FrameSkp"]}, "did you mean 'FrameSkip'"),
        (STEER, {"wrappers": [{"FrameSkip": {"skp": 2}}]}, "skp"),
        (STEER, {"wrappers": [{"FrameSkip": 4}]}, "a wrapper is a name"),
        (STEER, {"wrappers": [{"TimeLimit": {"max_episode_steps": -1}}]}, "wrapper TimeLimit"),
        (Locked(), {"num_envs": 2}, "cannot be copied"),
        (STEER, {"wrappers": [as_text]}, "FlattenObservation"),
        (STEER, {"wrappers": [with_a_list_of_actions]}, r"the space \[0, 1\]; use Box"),
    ],
    ids=range(16),
)
def test_a_bad_environment_is_refused_before_a_folder_is_made(env, settings, message, tmp_path):
    with pytest.raises(ecmem.InputError, match=message):
        drift(env, out="run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("env", "package", "extra"),
    [
        ("HalfCheetah-v5", "mujoco", "mujoco"),
        ("BipedalWalker-v3", "Box2D", "box2d"),
        ("ALE/Pong-v5", "ale_py", "atari"),
        ("MinAtar/Breakout-v1", "minatar", "minatar"),
        ("MiniGrid-Empty-5x5-v0", "minigrid", "minigrid"),
    ],
)
def test_a_missing_package_names_its_extra(env, package, extra):
    script = f"import sys; sys.modules[{package!r}] = None; from ecmem.cli.main import main; "
    result = python("-c", script + f"sys.exit(main(['train', {env!r}]))")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert f'pip install ".[{extra}]"' in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="Box2D has no wheel for every platform")
def test_box2d_runs():
    run = drift("LunarLander-v3", 150, env_kwargs={"continuous": True}, eval_max_steps=5)
    assert len(run.memory) == 150


def test_an_id_of_a_gym_below_0_24_is_made(monkeypatch):
    """Its registry is an object with `env_specs`, and `make` handles any keyword on."""
    registry = types.SimpleNamespace(env_specs={"Old-v0": types.SimpleNamespace()})
    gym = types.SimpleNamespace(envs=types.SimpleNamespace(registry=registry))
    gym.make = lambda id, **kwargs: Steer(**kwargs)
    monkeypatch.setitem(sys.modules, "gym", gym)
    assert_same_run(drift("Old-v0"), drift(STEER, agent=DRIFTER))

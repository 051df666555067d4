"""Evaluation measures the task that was trained, and says where it cannot."""

import json
import random
import sys
import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, vector, wrappers

import ecmem
from ecmem.cli.main import main
from ecmem.core.encoders import Image, image_of
from ecmem.diagnostics.curves import read_curves
from ecmem.envs.state import longest_episode
from tests.comparisons import assert_same_run
from tests.probes import DRIFTER, STEER, Steer, drift


class Sign(ecmem.Agent):
    def act(self, obs, deterministic=False):
        return int(np.ravel(obs)[0] > 0)

    def update(self):
        return {}


def sign(env, steps=300, **settings):
    settings = {"eval_episodes": 4, "memory_size": 999, "progress": False} | settings
    return ecmem.train(env, f"{__name__}:Sign", steps, **settings)


class Level(gymnasium.Env):
    """Shows 950 or 1050, and pays 1 for naming the side. `Sign` needs that normalised."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {}

    def step(self, action):
        reward, self.time = float(action == self.side), self.time + 1
        return self.show(), reward, self.time == 10, False, {"time": self.time}

    def show(self):
        self.side = int(self.np_random.integers(2))
        return np.float32([950 + 100 * self.side])


def normalised():
    return wrappers.NormalizeObservation(Level())


def in_turn(**options):
    return vector.SyncVectorEnv([normalised] * 2, **options)


def apart():
    return vector.AsyncVectorEnv([normalised] * 2, context="spawn")


VECTORS = {
    "sync": in_turn,
    "async": apart,
    "a factory": lambda: in_turn,
    "wrapped": lambda: wrappers.vector.RecordEpisodeStatistics(in_turn()),
    "wrapped async": lambda: wrappers.vector.RecordEpisodeStatistics(apart()),
    "infos as a list": lambda: wrappers.vector.DictInfoToList(in_turn()),
    "the same step": lambda: wrappers.vector.DictInfoToList(in_turn(autoreset_mode="SameStep")),
}


@pytest.mark.parametrize("kind", VECTORS)
def test_members_of_a_vector_environment_are_evaluated_as_they_were_normalised(kind, caplog):
    env = VECTORS[kind]()
    run = sign(env, eval_every=150, out="run")
    assert [(row["eval_return"], row["eval_info_time"]) for row in run.progress] == [(10, 10)] * 2
    assert ecmem.load_run("run", normalised).evaluate().tolist() == [10] * 4
    assert "did not repeat" not in caplog.text
    getattr(env, "close", lambda: None)()


class PerLife(gymnasium.Wrapper):
    """Ends an episode every five steps, and resets the game only when that is over."""

    over = True

    def reset(self, **options):
        self.last = self.env.reset(**options)[0] if self.over else self.last
        return self.last, {}

    def step(self, action):
        self.last, reward, self.over, _, info = self.env.step(self.unwrapped.side)
        return self.last, reward, info["time"] % 5 == 0, False, info


def test_returns_do_not_pile_up_across_lives():
    run = sign(Level, 30, wrappers=[PerLife])
    assert (run.evaluate(3).tolist(), run.progress[-1]["train_return"]) == ([5, 5, 5], 5)


def test_atari_is_played_to_the_emulator_s_limit_from_ram_too_and_in_its_own_vector_form():
    kwargs = {"obs_type": "ram", "max_num_frames_per_episode": 80}
    run = sign("ALE/Pong-v5", 5, env_kwargs=kwargs, eval_episodes=1)
    assert (run.memory.observation_space.shape, run.progress[-1]["eval_length"]) == ((128,), 20)
    assert longest_episode(gymnasium.make("ALE/Pong-v5")) >= 27_000
    options = {"autoreset_mode": "SameStep", "max_num_frames_per_episode": 100, "num_threads": 1}
    run = sign(gymnasium.make_vec("ALE/Pong-v5", 2, **options), 60, eval_episodes=0)
    assert run.episodes >= 2


def test_a_cut_of_ours_is_announced(caplog):
    run = drift(eval_max_steps=4)
    assert "cut off at 4 steps" in caplog.text
    assert run.progress[-1]["eval_cut"] == 1
    for play in (run.evaluate, run.record):
        with pytest.warns(ecmem.InputWarning, match="cut off at 4 steps"):
            play(1)
    assert "eval_cut" not in drift().progress[-1]


def test_a_nan_return_is_announced_is_null_in_json_and_is_never_the_best(caplog, capsys):
    faulty = {"fault_at": 9, "fault": "nan"}  # which training, of 8 steps, does not reach
    run = drift(steps=8, out="run", env_kwargs=faulty, eval_every=4, eval_episodes=1)
    assert "NaN or infinite reward in evaluation" in caplog.text
    assert np.isnan(run.progress[0]["eval_return"])
    assert ecmem.load_run("run", best=True).agent.steps == 8
    assert main(["evaluate", "run", "--json"]) == 0
    said = capsys.readouterr()
    assert json.loads(said.out, parse_constant=pytest.fail)["mean"] is None
    assert "NaN" in said.err


def test_runs_that_differ_in_more_than_their_seed_are_not_averaged(tmp_path):
    skip = {"wrappers": [{"FrameSkip": {"skip": 2}}]}
    for name, own in {"a": {}, "b": {"seed": 1}, "c": skip, "d": {"pace": 0.5}}.items():
        drift(out=name, label="mine", **own)
    a, b, c, d = ((curve.task, curve.label) for curve in read_curves([tmp_path]))
    assert a == b
    assert len({a, c, d}) == 3
    assert ("FrameSkip" in c[0], d[1]) == (True, "mine pace=0.5")


class Dice(Steer):
    def __init__(self):
        super().__init__(noise=np.random.random() / 9)  # noqa: NPY002

    def step(self, action):
        self.position += np.random.normal(0, 0.1) + random.random() / 9  # noqa: NPY002
        return super().step(action)


def test_an_environment_that_draws_from_the_global_generators_repeats_and_leaves_them_alone():
    before = np.random.get_state(), random.getstate()  # noqa: NPY002
    whole = drift(Dice, 45, num_envs=2, eval_every=7)
    np.testing.assert_equal((np.random.get_state(), random.getstate()), before)  # noqa: NPY002
    random.random()
    drift(Dice, 23, "run", num_envs=2)
    assert_same_run(ecmem.resume("run", 45, Dice, progress=False), whole)


def test_an_id_of_a_gym_below_0_24_is_made(monkeypatch):
    """Its registry is an object with `env_specs`, and `make` handles any keyword on."""
    registry = types.SimpleNamespace(env_specs={"Old-v0": types.SimpleNamespace()})
    gym = types.SimpleNamespace(envs=types.SimpleNamespace(registry=registry))
    gym.make = lambda id, **kwargs: Steer(**kwargs)
    monkeypatch.setitem(sys.modules, "gym", gym)
    assert_same_run(drift("Old-v0"), drift(STEER, agent=DRIFTER))


@pytest.mark.parametrize(
    ("shape", "image"),
    [
        ((4, 3, 84, 84), Image(12, 84, 84, 1)),
        ((4, 1, 60, 80), Image(4, 60, 80, 1)),
        ((2, 6, 84, 84), Image(12, 84, 84, 1)),
        ((4, 84, 84, 3), Image(4, 84, 84, 3)),
        ((4, 7, 7, 20), Image(4, 7, 7, 20)),
    ],
)
def test_a_stack_of_images_is_an_image_wherever_its_channels_are(shape, image):
    assert image_of(spaces.Box(0, 255, shape, np.uint8)) == image


def test_a_stored_config_keeps_flattening_what_it_flattened():
    both = spaces.Box(0, 255, (2, 3, 8, 8), np.uint8), spaces.Discrete(2)
    assert ecmem.make_agent("dqn", *both, memory_size=9).encoder.images
    assert not ecmem.make_agent(
        "dqn", *both, memory_size=9, convolutions="channels-last"
    ).encoder.images

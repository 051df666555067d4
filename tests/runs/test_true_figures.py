"""What a run reports or shows is what happened, and what its config says is what runs."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from PIL import Image, ImageSequence

import ecmem
from ecmem.runs.progress import read_progress
from tests.probes import STEER, TINY, drift, steering


class Level(gymnasium.Env):
    """Each of 8 steps pays the level, which is saved. Even seeds say that they succeeded."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 80}
    observation_space, action_space = spaces.Box(0, 9, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, level=1, render_mode=None):
        self.level, self.render_mode, self.obs = level, render_mode, np.zeros(1, "f")

    def reset(self, *, seed=None, options=None):
        self.obs[0], self.wins = 0, seed % 2 == 0
        return self.obs, {}

    def step(self, action):
        self.obs += 1
        told = {"r": 1, "R": 2} | ({"is_success": True} if self.wins else {})
        return self.obs, float(self.level), False, self.obs[0] == 8, told

    def render(self):
        return np.full((4, 4, 3), 20 * self.obs[0], np.uint8)

    def state_dict(self):
        return {"level": self.level}

    def load_state_dict(self, state):
        self.level = state["level"]


def test_a_success_rate_counts_episodes_that_say_nothing_and_keys_keep_their_case():
    drift(Level, out="run", eval_episodes=4)
    row = read_progress(Path("run/progress.csv"))
    assert [row[f"eval_info_{key}"][-1] for key in ("is_success", "r", "R")] == [0.5, 1, 2]


def test_an_environment_s_saved_state_does_not_override_newer_arguments():
    easy = drift(Level, out="easy", env_kwargs={"level": 9}, eval_env_kwargs={"level": 3})
    warm = drift(Level, env_kwargs={"level": 2}, init=easy)
    assert [run.progress[-1]["eval_return"] for run in (easy, warm)] == [24, 16]


def test_a_fork_onto_another_task_is_judged_by_that_task():
    drift(Level, out="run", env_kwargs={"level": 9})
    options = {"env": Level, "env_kwargs": {"level": 1}, "stop_return": 50, "progress": False}
    assert ecmem.resume("run", 60, out="fork", **options).agent.steps == 60
    assert ecmem.load_run("fork", Level, best=True).agent.steps == 60


def test_a_stack_holds_each_frame_though_the_environment_reuses_its_array():
    assert drift(Level, 4, frame_stack=3).memory.get(3)["obs"].ravel().tolist() == [1, 2, 3]


def test_time_runs_out_at_the_limit_though_frames_are_skipped():
    options = {"wrappers": ["FrameSkip", "AppendTime"], "memory_size": 99, "eval_episodes": 0}
    last = ecmem.train("MountainCar-v0", "mfec", 50, progress=False, **options).memory.get(49)
    assert (last["truncated"][0], last["next_obs"][0, -1]) == (True, 1)


@pytest.mark.parametrize("wrappers", [[], ["FrameSkip"]])
def test_a_film_lasts_as_long_as_its_episode(wrappers):
    drift(Level, 1, wrappers=wrappers).evaluate(1, video="film.gif")
    with Image.open("film.gif") as film:
        assert 95 <= sum(x.info["duration"] for x in ImageSequence.Iterator(film)) <= 125


def test_training_leaves_numpy_s_own_generator_as_it_was():
    twin = np.random.RandomState(1)
    np.random.seed(1)  # noqa: NPY002
    assert np.random.randn() == twin.randn()  # noqa: NPY002
    drift()
    assert np.random.randn() == twin.randn()  # noqa: NPY002


def test_a_map_keeps_its_own_columns_and_is_not_marked_down_for_repeats():
    memory = ecmem.EpisodicMemory(
        99, spaces.Box(0, 1, (2,)), spaces.Discrete(2), columns={"time": float}
    )
    corners = np.random.default_rng(0).integers(2, size=(91, 2))
    memory.add_episode(corners, [0] * 90, [0] * 90, True, time=[7] * 90)
    chart = ecmem.embed(memory, space="observation", method="pca")
    assert (chart.columns["time"][3], chart.columns["extra/time"][3]) == (3, 7)
    assert chart.quality["trustworthiness"] == pytest.approx(1)


def test_data_on_another_scale_is_refused():
    with pytest.raises(ecmem.InputError, match="on another scale"):
        drift(data=[steering(2)], wrappers=["NormalizeObservation"])


def test_settings_that_would_do_harm_are_refused():
    obs, box = Level.observation_space, Level.action_space
    with pytest.raises(ecmem.InputError, match="use trace_width"):
        ecmem.make_agent("em-td3", obs, box, watkins=True)
    with pytest.raises(ecmem.InputError, match="finite action bounds"):
        ecmem.make_agent("td3", obs, spaces.Box(-1e10, 1e10, (1,)))
    with pytest.raises(ecmem.InputError, match="wider value_min and value_max"):
        ecmem.train(
            "CartPole-v1", "dqn", 140, categorical=True, value_max=2, progress=False, **TINY
        )


def test_large_observations_are_standardised_before_they_are_narrowed():
    clock = 1.7e9 + np.arange(41.0)[:, None]
    agent = ecmem.make_agent(
        "td3", spaces.Box(0, 2e9, (1,), float), Level.action_space, memory_size=99
    )
    agent.memory.add_episode(clock, np.zeros((40, 1)), np.zeros(40), True)
    agent.update_statistics()
    assert len({agent.act(obs, deterministic=True).item() for obs in clock}) == 41


@pytest.mark.slow
def test_a_fork_turns_credit_off_and_changes_a_keras_optimizer_s_rate():
    settings = TINY | {"warmup_steps": 1000, "optimizer": "adamw", "reward_delay": 5}
    run = ecmem.train(STEER, steps=1040, out="run", progress=False, **settings)
    fork = ecmem.resume(
        "run", 1080, out="fork", redistribute=False, learning_rate=1e-12, progress=False
    )
    assert ("credit" in run.memory.get(0), "credit" in fork.memory.get(0)) == (True, False)
    before, after = (x.agent.algorithm.policy.packed().numpy() for x in (run, fork))
    np.testing.assert_allclose(after, before, atol=1e-7)


@pytest.mark.parametrize("change", [{"wrappers": []}, {"actor_norm": False}], ids=str)
def test_a_warm_start_that_would_act_otherwise_is_refused(change):
    settings = TINY | {"wrappers": ["NormalizeObservation"], "eval_episodes": 0, "progress": False}
    earlier = ecmem.train(STEER, "td3", 30, **settings)
    with pytest.raises(ecmem.InputError):
        ecmem.train(STEER, "td3", 0, init=earlier, **settings | change)

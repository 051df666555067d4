"""Evaluation measures the task that was trained, and says where it cannot."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import ecmem
from ecmem.cli.main import main
from ecmem.envs.state import longest_episode
from ecmem.runs.progress import read_progress
from tests.comparisons import assert_same_run
from tests.envs.probes import Salary, Sides, sign
from tests.probes import DRIFTER, STEER, TINY, UNEVEN, Drifter, Steer, drift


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
    run = sign(Sides, 30, wrappers=[PerLife])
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


def test_a_success_rate_counts_episodes_that_say_nothing_and_keys_keep_their_case():
    drift(Salary, out="run", eval_episodes=4)
    row = read_progress(Path("run/progress.csv"))
    assert [row[f"eval_info_{key}"][-1] for key in ("is_success", "r", "R")] == [0.5, 1, 2]


def test_evaluation_has_fixed_seeds_and_no_bearing_on_training():
    run = drift(eval_every=3)
    assert_same_run(run, drift(eval_episodes=0))
    np.testing.assert_array_equal(run.evaluate(5)[:3], run.evaluate(3))
    np.testing.assert_array_equal(drift(steps=0, seed=1).evaluate(), drift(steps=0).evaluate())
    assert len(set(run.evaluate(5))) == 5


def test_evaluation_ends_in_an_environment_with_no_time_limit():
    run = drift(lambda: Steer(length=None), eval_episodes=1)
    assert run.progress[-1]["eval_length"] == 10_000


class SureOfItself(Drifter):
    def values(self, batch):
        return np.full(len(batch["obs"]), 2.0)


def test_evaluation_compares_the_critics_values_with_the_returns_that_followed():
    def paying_one(env):
        return gymnasium.wrappers.TransformReward(env, lambda _: 1.0)

    settings = {"agent": f"{__name__}:SureOfItself", "wrappers": [paying_one], "steps": 0}
    row = drift(gamma=1, env_kwargs={"length": 4}, **settings).progress[-1]
    assert (row["eval_true_value"], row["eval_value_bias"]) == (4.5, -2.5)  # of 3 + 2 and 2 + 2
    row = drift(UNEVEN, gamma=1, env_kwargs={"length": None}, **settings).progress[-1]
    assert row["eval_true_value"] == (row["eval_length"] + 1) / 2
    assert row["eval_value_error"] >= abs(row["eval_value_bias"])


def short(length=3):
    return Steer(length=length)


@pytest.mark.parametrize(
    "settings",
    [{"eval_env": short}, {"eval_env": f"{__name__}:short"}, {"eval_env_kwargs": {"length": 3}}],
    ids=["a function", "its name", "other arguments"],
)
def test_evaluation_has_an_environment_of_its_own_in_every_later_call(settings):
    row = drift(out="run", **settings).progress[-1]
    assert (row["train_length"], row["eval_length"]) == (10, 3)
    assert ecmem.load_run("run").evaluate(metric="length").tolist() == [3, 3]
    assert ecmem.resume("run", 50, progress=False).progress[-1]["eval_length"] == 3


def test_an_evaluation_environment_with_no_name_is_asked_for_again():
    drift(out="run", eval_env=short(4))
    with pytest.raises(ecmem.InputError, match="pass it again as eval_env="):
        ecmem.load_run("run").evaluate()
    assert ecmem.resume("run", 50, eval_env=short(4)).progress[-1]["eval_length"] == 4


def test_the_command_takes_a_function_for_an_environment_and_reports_success(capsys):
    flags = ["--agent", DRIFTER, "--steps", "9", "--set=env_kwargs.length=2", "--out", "run"]
    assert main(["train", f"{__name__}:short", *flags]) == 0
    capsys.readouterr()
    assert main(["evaluate", "run", "--metric", "success", "--json"]) == 0
    found, run = json.loads(capsys.readouterr().out), ecmem.load_run("run")
    assert found["mean"] == run.evaluate(metric="success").mean()
    assert found["mean"] == run.progress[-1]["eval_info_is_success"]
    assert drift(short).config["env"] == f"{__name__}:short"


def test_a_critic_of_credit_is_judged_by_the_credit_and_not_by_late_payments():
    def frozen(**settings):
        """The policy never changes, so each of these runs takes the same steps."""
        settings |= TINY | {"gamma": 0.5, "learning_rate": 1e-12, "warmup_steps": 1000}
        return ecmem.train(STEER, "em-td3", 1040, progress=False, **settings)

    runs = [
        frozen(redistribute=False),
        frozen(reward_delay=10, redistribute="sums"),
        frozen(reward_delay=10, redistribute=False),
    ]
    prompt, credited, late = (run.progress[-1]["eval_true_value"] for run in runs)
    assert abs(credited - prompt) < 0.1 * abs(late - prompt)
    prompt, credited, late = (ecmem.embed(run, method="pca").columns["return"] for run in runs)
    assert np.nanstd(credited - prompt) < 0.1 * np.nanstd(late - prompt)

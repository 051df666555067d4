import shutil
from importlib.util import find_spec

import gymnasium
import numpy as np
import pytest

import ecmem
from ecmem.envs.registry import from_id
from ecmem.envs.wrappers import AppendTime
from tests.probes import DRIFTER, drift, python


@pytest.mark.parametrize("walker", ["HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid"])
def test_gravity_is_halved_or_doubled(walker):
    for name, gravity in [("HalfGravity", -4.905), ("DoubleGravity", -19.62)]:
        env = from_id(f"ecmem/{walker}{name}-v5", {})
        env.reset(seed=0)
        assert env.unwrapped.model.opt.gravity.tolist() == [0, 0, gravity]
        assert env.observation_space == gymnasium.make(f"{walker}-v5").observation_space


def test_only_the_ant_s_leading_legs_are_short():
    ants = [
        gymnasium.make(x).unwrapped
        for x in ("Ant-v5", "ecmem.envs.variants:ecmem/AntShortFrontLegs-v5")
    ]
    ants[0].reset(seed=0)
    shares = ants[1].model.geom_size[2:, 1] / ants[0].model.geom_size[2:, 1]
    ahead = ants[0].data.geom_xpos[2:, 0] > ants[0].data.qpos[0]
    np.testing.assert_allclose(shares, np.where(ahead & (np.arange(12) % 3 > 0), 0.5, 1))


@pytest.mark.parametrize("remaining", [False, True])
def test_the_time_is_appended(remaining):
    env = AppendTime(gymnasium.make("Pendulum-v1", max_episode_steps=4), remaining=remaining)
    for _ in range(2):
        seen = [env.reset()[0], *(env.step([0.0])[0] for _ in range(4))]
        assert [obs[3] for obs in seen] == [0, 0.25, 0.5, 0.75, 1][:: -1 if remaining else 1]
        assert all(map(env.observation_space.contains, seen))


@pytest.mark.skipif(not find_spec("panda_gym"), reason="PyBullet has no wheel for this Python")
@pytest.mark.thorough
def test_a_pybullet_task_runs_through_its_module():
    arguments = (
        "train",
        "panda_gym:PandaReach-v3",
        "--steps",
        160,
        "--set",
        "hindsight=true",
        "--quiet",
    )
    small = "warmup_steps=50", "hidden=8", "eval_episodes=1"
    result = python("-m", "ecmem", *arguments, "--out", "run", *(f"--set={x}" for x in small))
    assert result.returncode == 0, result.stderr
    assert len(ecmem.load_memory("run")) == 160


def test_rendering_needs_a_display(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "SDL_VIDEODRIVER"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(ecmem.InputError, match=r"no display .* --video"):
        drift("Pendulum-v1", render=True)


@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="needs Xvfb")
def test_training_and_evaluation_draw_in_a_window():
    script = f"""
import os, pygame
os.environ.pop("SDL_VIDEODRIVER", None)
from ecmem.cli.main import main
drawn, flip = [], pygame.display.flip
pygame.display.flip = lambda: drawn.append(pygame.display.get_driver()) or flip()
short = ["--set=env_kwargs.max_episode_steps=4", "--set=eval_episodes=1", "--quiet", "--out=run"]
main(["train", "Pendulum-v1", "--agent={DRIFTER}", "--steps=3", "--render", *short])
main(["evaluate", "run", "--render"])
print(*drawn)
"""
    result = python("-c", script, launcher=["xvfb-run", "-a"])
    assert result.stdout.splitlines()[-1].split() == ["x11"] * (4 + 5), result.stderr

"""Tiny environments, and an agent without TensorFlow, for tests of everything around learning."""

import copy
import os
import signal
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces

import ecmem

ROOT = Path(__file__).parent.parent
DRIFTER = "tests.probes:Drifter"
AS_IN_THE_PAPERS = {"scale_values": False, "cap_values": False}  # for tests of their formulas
TINY = {"hidden": (32, 32), "batch_size": 32, "warmup_steps": 100, "train_every": 20}


class Steer(gymnasium.Env):
    """A point to be steered to 0 within 10 steps. Chance scores about -8, the best about -0.7.

    The action's bounds are lopsided, the steps are noisy, and the observation array is reused.
    """

    def __init__(self, noise=0.01, length=10, fault_at=None, fault=None):
        self.observation_space = spaces.Box(-np.inf, np.inf, (1,), np.float64)
        self.action_space = spaces.Box(2.0, 6.0, (1,), np.float32)
        self.noise, self.length, self.fault_at, self.fault = noise, length, fault_at, fault
        self.position, self.total = np.zeros(1), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position[:], self.time = self.np_random.choice([-1.0, 1.0]), 0
        return self.position, {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.position += (action - 4) / 5 + self.np_random.normal(0, self.noise)
        self.time, self.total = self.time + 1, self.total + 1
        reward = -abs(float(self.position[0]))
        if self.total == self.fault_at:
            if self.fault == "nan":
                reward = np.nan
            elif self.fault == "nan-obs":
                self.position[:], reward = np.nan, 0.0
            else:
                os.kill(os.getpid(), signal.Signals[self.fault])
        info = {"is_success": reward > -0.5, "remark": "text", "trail": np.zeros(3)}
        return self.position, reward, False, self.time == self.length, info


class Uneven(Steer):
    """Its episodes terminate at random."""

    def step(self, action):
        obs, reward, _, truncated, info = super().step(action)
        return obs.copy(), reward, bool(self.np_random.random() < 0.15), truncated, info


class Reach(gymnasium.Env):
    """A goal environment. A point must come within 0.1 of a goal, which chance seldom does."""

    action_space = spaces.Box(-1, 1, (2,))
    observation_space = spaces.Dict(
        dict.fromkeys(("achieved_goal", "desired_goal"), spaces.Box(-9, 9, (2,), float))
    )

    def __init__(self, ends=True):
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.at, self.goal), self.time = self.np_random.uniform(-1, 1, (2, 2)), 0
        return {"achieved_goal": self.at, "desired_goal": self.goal}, {}

    def step(self, action):
        self.at, self.time = self.at + 0.3 * action, self.time + 1
        reward = float(self.compute_reward(self.at, self.goal, {}))
        ends = self.compute_terminated(self.at, self.goal, {}), self.time == 10
        obs = {"achieved_goal": self.at, "desired_goal": self.goal}
        return obs, reward, *ends, {"is_success": reward == 0}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.1) - 1.0

    def compute_terminated(self, achieved, desired, info):
        return self.ends and bool(self.compute_reward(achieved, desired, info) == 0)


class Sled(gymnasium.Env):
    """Only a long push one way is paid. Random pushes that change at every step go nowhere."""

    observation_space, action_space = spaces.Box(-3, 3, (1,), float), spaces.Box(-1, 1, (1,))

    def __init__(self, cost=0.0):
        self.cost = cost

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.time = np.zeros(1), 0
        return self.at, {}

    def step(self, action):
        self.at, self.time = self.at + action / 20, self.time + 1
        return self.at, float(self.at[0] > 1) - self.cost, False, self.time == 60, {}


class ThreeWays(gymnasium.ActionWrapper):
    """Left, stay or right, numbered from 7."""

    def __init__(self, env):
        super().__init__(env)
        self.action_space = spaces.Discrete(3, start=7)

    def action(self, action):
        assert self.action_space.contains(action)
        return np.float32([4 + 1.67 * (action - 8)])


if "Steer-v0" not in gymnasium.registry:
    gymnasium.register("Steer-v0", Steer)
    gymnasium.register("Uneven-v0", Uneven)

STEER, UNEVEN = "tests.probes:Steer-v0", "tests.probes:Uneven-v0"


def played(env, policy, episodes, seed=0):
    memory = ecmem.EpisodicMemory(1000 * episodes, env.observation_space, env.action_space)
    for episode in range(episodes):
        obs, ended = env.reset(seed=seed + episode)[0], False
        while not ended:
            before, action = copy.deepcopy(obs), policy(obs)
            obs, reward, terminated, truncated, _ = env.step(action)
            memory.add(before, action, reward, obs, terminated, truncated)
            ended = terminated or truncated
    return ecmem.join_memories([memory])


def steering(episodes=20, discrete=False, noise=0.1):
    """Demonstrations of Steer, or of its three-way form."""
    rng = np.random.default_rng(0)
    if discrete:
        return played(
            ThreeWays(Steer()), lambda x: 8 - int(np.clip(3 * x[0], -1, 1).round()), episodes
        )
    return played(
        Steer(), lambda x: np.clip(rng.normal(4 - 5 * x, noise), 2, 6).astype("f"), episodes
    )


@dataclass(frozen=True)
class DrifterConfig(ecmem.AgentConfig):
    pace: float = 0.1


class Drifter(ecmem.Agent):
    """It learns nothing useful, but all that it does depends on all that it has seen."""

    Config = DrifterConfig
    takes_workers = True
    drift = 0.0

    def act(self, obs, deterministic=False):
        noise = 0.0 if deterministic else self.rng.normal()
        low, high = self.action_space.low, self.action_space.high
        share = (1 + np.tanh(self.drift + noise - np.sum(obs))) / 2
        return np.clip(low + share * (high - low), low, high).astype(np.float32)

    def update(self):
        self.drift += self.config.pace * (self.memory.sample(2)["reward"].mean() - self.drift)
        self.updates += 1
        return {"drift": self.drift}

    def state_dict(self):
        return super().state_dict() | {"drift": self.drift}

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.drift = state["drift"]


def drift(env=STEER, steps=40, out=None, **settings):
    defaults = {"agent": DRIFTER, "eval_episodes": 2, "progress": False}
    return ecmem.train(env, steps=steps, out=out, **defaults | settings)


def python(*arguments, launcher=(), **options):
    """Run another interpreter, which can import these probes."""
    options["env"] = os.environ | {"PYTHONPATH": str(ROOT)} | options.get("env", {})
    command = [*launcher, sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


class PaysAfterwards(gymnasium.Wrapper):
    """Holds an episode's return back, and pays it to its last step `wait` steps later."""

    def __init__(self, env=None, wait=0):
        super().__init__(env or gymnasium.make(STEER))
        self.wait, self.owed, self.due = wait, 0.0, []

    def reset(self, **options):
        self.owed = 0.0
        return self.env.reset(**options)

    def step(self, action):
        obs, reward, terminated, truncated, _ = self.env.step(action)
        self.owed += reward
        self.due = [(ago + 1, amount) for ago, amount in self.due]
        self.due += [(0, self.owed)] * bool(terminated or truncated)
        pay = [pair for pair in self.due if pair[0] == self.wait]
        self.due = [pair for pair in self.due if pair[0] < self.wait]
        return (
            obs,
            0.0,
            terminated,
            truncated,
            {"pending": bool(terminated or truncated), "pay": pay},
        )


class Doors(gymnasium.Env):
    """Door i pays i, and some are locked. It raises if one of those is tried."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(4)

    def __init__(self, in_info=True):
        self.in_info = in_info

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.open[action], "a forbidden action was taken"
        self.time += 1
        obs, info = self.show()
        return obs, float(action), self.time == 5, False, info

    def show(self):
        self.open = np.r_[True, self.np_random.random(3) < 0.5]
        return np.float32(self.open), {"action_mask": np.int8(self.open)} if self.in_info else {}


class DoorsWithMethod(Doors):
    def __init__(self):
        super().__init__(in_info=False)

    def action_masks(self):
        return self.open

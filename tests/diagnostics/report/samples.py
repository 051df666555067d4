"""Runs whose returns are known."""

from dataclasses import dataclass

import numpy as np

import ecmem
from ecmem.diagnostics.report.records import Record
from tests.probes import STEER


@dataclass(frozen=True)
class PusherConfig(ecmem.AgentConfig):
    push: float = 1.0


class Pusher(ecmem.Agent):
    """Steers to 0 with that `push`, or with a negative one away from it. It counts no updates."""

    Config = PusherConfig

    def act(self, obs, deterministic=False):
        return np.clip(4 - 5 * self.config.push * obs, 2, 6).astype(np.float32)

    def update(self):
        return {}


def push(force, out=None, env=STEER, **settings):
    defaults = {"steps": 20, "eval_every": 10, "progress": False}
    agent = "tests.diagnostics.report.samples:Pusher"
    return ecmem.train(env, agent, push=force, out=out, **defaults | settings)


def record(returns, deviation=1.0, label="a", task="task", columns=None, **settings):
    """One with an evaluation at each of the steps 1, 2, and so on."""
    rows = [
        {"step": step, "updates": step, "eval_return": mean, "eval_return_std": deviation}
        for step, mean in enumerate(returns, start=1)
    ]
    config = {"agent": "dqn", "seed": 0, "steps": len(returns), "eval_episodes": 10} | settings
    return Record(task, label, config, [row | (columns or {}) for row in rows])

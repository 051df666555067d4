"""One library's run towards a return, in a process of its own. `time_to_return.py` calls this."""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np


class Referee(gymnasium.Wrapper):
    """Delays rewards, evaluates and keeps the time, so that every library is judged alike.

    It ends the process at the goal or at the time limit. The clock stands during evaluations.
    """

    policy: Callable[[Any], Any]

    def __init__(self, task: dict[str, Any], launched: float) -> None:
        super().__init__(gymnasium.make(task["env"]))
        self.task = task
        self.launched = launched
        self.test = gymnasium.make(task["env"])
        self.steps = 0
        self.owed = 0.0
        self.best = -np.inf

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.steps += 1
        self.owed += reward
        paid = 0.0
        if self.steps % self.task["delay"] == 0 or terminated or truncated:
            paid = self.owed
            self.owed = 0.0
        seconds = time.time() - self.launched
        late = seconds > self.task["limit"]
        if late or self.steps % self.task["every"] == 0:
            self.best = max(self.best, np.mean(list(map(self.play, range(self.task["episodes"])))))
            reached = bool(self.best >= self.task["goal"])
            if reached or late:
                result = {"reached": reached, "seconds": round(seconds, 1), "steps": self.steps}
                print(json.dumps(result | {"best return": round(self.best)}), flush=True)
                os._exit(0)  # a library could catch an exception
            self.launched = time.time() - seconds
        return obs, paid, terminated, truncated, info

    def play(self, episode: int) -> float:
        obs, _ = self.test.reset(seed=1000 + episode)
        total = 0.0
        over = False
        while not over:
            obs, reward, terminated, truncated, _ = self.test.step(self.policy(obs))
            total += reward
            over = terminated or truncated
        return total


def train_ecmem(env: Referee, seed: int) -> None:
    import ecmem

    class Enter:
        def on_start(self, run: ecmem.Run) -> None:
            env.policy = run.policy

    ecmem.train(env, steps=10**6, seed=seed, callbacks=Enter, eval_episodes=0, progress=False)


def train_peer(env: Referee, seed: int, peer: str, **options: Any) -> None:
    """`peer` is a class such as sbx.SAC."""
    package, algorithm = peer.split(".")
    model = getattr(__import__(package), algorithm)(
        "MlpPolicy", env, seed=seed, device="cpu", **options
    )
    env.policy = lambda obs: model.predict(obs, deterministic=True)[0]
    model.learn(10**6)


if __name__ == "__main__":
    request = json.loads(sys.argv[1])
    referee = Referee(request.pop("task"), request.pop("launched"))
    (train_peer if "peer" in request else train_ecmem)(referee, **request)

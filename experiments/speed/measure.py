"""One timed training run of one library, in a process of its own. `learners.py` calls this.

It has a buffer of 1,000,000, no evaluation and no files.
"""

import importlib
import json
import resource
import sys
import time
from collections.abc import Container
from typing import Any

import gymnasium
import numpy as np

WARMUP = 1000  # random steps
SETTLING = 200  # steps with updates, before a steady state is timed


class Stopwatch(gymnasium.Wrapper):
    """Notes the time of each step, so that every library is timed from outside and alike.

    To ask for the CPU time can cost more than a step, so that is noted only at `cpu_steps`.
    """

    def __init__(self, env: str = "HalfCheetah-v5", cpu_steps: Container[int] = ()) -> None:
        super().__init__(gymnasium.make(env))
        self.times: list[float] = []
        self.cpu_times: dict[int, float] = {}
        self._cpu_steps = cpu_steps

    def step(self, action: Any) -> Any:
        step = len(self.times)
        if step in self._cpu_steps:
            self.cpu_times[step] = time.process_time()
        self.times.append(time.time())
        return self.env.step(action)


def plain_critic(inputs: int, outputs: int) -> Any:
    """A user's own critic, of the default's size."""
    import keras

    hidden = [keras.layers.Dense(128, "relu") for _ in range(2)]
    return keras.Sequential([keras.Input((inputs,)), *hidden, keras.layers.Dense(outputs)])


def falling_rate(updates: int) -> float:
    """A user's own schedule."""
    return 2e-3 / (1 + updates / 100_000)


def train_ecmem(
    env: Stopwatch, steps: int, agent: str, warmup: int = WARMUP, stored: int = 0, **options: Any
) -> Any:
    """Its memory is filled to `stored` steps with copies of its first episode."""
    import ecmem

    def fill(run: ecmem.Run, episode: dict[str, float]) -> None:
        if len(run.memory) >= stored:
            return
        first = run.memory.get(np.arange(int(episode["length"])))
        observations = np.vstack([first["obs"], first["next_obs"][-1:]])
        while len(run.memory) < stored:
            run.memory.add_episode(observations, first["action"], first["reward"], False)

    quiet = {"eval_episodes": 0, "progress": False}
    return ecmem.train(env, agent, steps, warmup_steps=warmup, on_episode=fill, **quiet, **options)


def train_peer(
    env: Stopwatch,
    steps: int,
    train_every: int,
    peer: str,
    warmup: int = WARMUP,
    updates: float = 1,
    **options: Any,
) -> None:
    """`peer` is a class such as sbx.TD3, which makes `updates` for each step."""
    from stable_baselines3.common.noise import NormalActionNoise

    package, algorithm = peer.split(".")
    if algorithm == "TD3":
        zeros = np.zeros(env.action_space.shape)
        options["action_noise"] = NormalActionNoise(zeros, zeros + 0.1)
    getattr(importlib.import_module(package), algorithm)(
        "MlpPolicy",
        env,
        learning_starts=warmup,
        train_freq=train_every,
        gradient_steps=round(train_every * updates),
        seed=0,
        device="cpu",
        **options,
    ).learn(steps)


def main() -> None:
    """Time the `timed` steps that follow the `untimed` ones."""
    request = json.loads(sys.argv[1])
    launched = request.pop("launched")
    timed = request.pop("timed")
    first = request.pop("untimed", WARMUP + SETTLING)
    last = first + timed
    env = Stopwatch(request.pop("env", "HalfCheetah-v5"), cpu_steps=(first, last))
    train = train_peer if "peer" in request else train_ecmem
    train(env, last + 1, **request)

    after_first_round = request.get("warmup", WARMUP) + request["train_every"]
    result = {
        "steps_per_second": timed / (env.times[last] - env.times[first]),
        "cpu_us_per_step": 1e6 * (env.cpu_times[last] - env.cpu_times[first]) / timed,
        "startup_seconds": env.times[after_first_round] - launched,
        "peak_ram_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

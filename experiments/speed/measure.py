"""One timed training run of one library, in a process of its own. `learners.py` calls this.

It trains on HalfCheetah-v5, with a buffer of 1,000,000, no evaluation and no files.
"""

import json
import resource
import sys
import time
from typing import Any

import gymnasium
import numpy as np

WARMUP, SETTLING = 1000, 200  # random steps; then steps with updates that are not timed


class Stopwatch(gymnasium.Wrapper):
    """Notes the time of each step, so that every library is timed from outside and alike."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("HalfCheetah-v5"))
        self.times: list[float] = []

    def step(self, action: Any) -> Any:
        self.times.append(time.time())
        return self.env.step(action)


def train_ecmem(env: Stopwatch, steps: int, agent: str, **options: Any) -> Any:
    import ecmem

    stored = options.pop("stored", 0)

    def fill(run: ecmem.Run, episode: dict[str, float]) -> None:
        first = run.memory.get(np.arange(WARMUP)) if len(run.memory) < stored else None
        while len(run.memory) < stored:
            observations = np.vstack([first["obs"], first["next_obs"][-1:]])
            run.memory.add_episode(observations, first["action"], first["reward"], False)

    quiet = {"eval_episodes": 0, "progress": False}
    return ecmem.train(env, agent, steps, warmup_steps=WARMUP, on_episode=fill, **quiet, **options)


def train_peer(
    env: Stopwatch, steps: int, train_every: int, peer: str, updates: int = 1, **options: Any
) -> None:
    """`peer` is a class such as sbx.TD3, which makes `updates` for each step."""
    from stable_baselines3.common.noise import NormalActionNoise

    package, algorithm = peer.split(".")
    if algorithm == "TD3":
        options["action_noise"] = NormalActionNoise(np.zeros(6), np.full(6, 0.1))
    getattr(__import__(package), algorithm)(
        "MlpPolicy",
        env,
        learning_starts=WARMUP,
        train_freq=train_every,
        gradient_steps=train_every * updates,
        seed=0,
        device="cpu",
        **options,
    ).learn(steps)


def main() -> None:
    request = json.loads(sys.argv[1])
    launched, timed, env = request.pop("launched"), request.pop("timed"), Stopwatch()
    first = WARMUP + SETTLING
    (train_peer if "peer" in request else train_ecmem)(env, first + timed + 1, **request)
    result = {
        "steps_per_second": timed / (env.times[first + timed] - env.times[first]),
        "startup_seconds": env.times[WARMUP + request["train_every"]] - launched,
        "peak_ram_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

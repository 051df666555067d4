"""One timed training run of one library, in a process of its own. `learners.py` calls this.

Every library does the same work: TD3 on HalfCheetah-v5, plain 256-256 networks, batches of 256, one
update a step, policy delay 2, a buffer of 1,000,000, no evaluation and no files.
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


def train_ecmem(env: Stopwatch, steps: int, train_every: int, agent: str, **options: Any) -> None:
    import ecmem

    stored = options.pop("stored", 0)

    def fill(run: ecmem.Run, episode: dict[str, float]) -> None:
        first = run.memory.get(np.arange(WARMUP)) if len(run.memory) < stored else None
        while len(run.memory) < stored:
            observations = np.vstack([first["obs"], first["next_obs"][-1:]])
            run.memory.add_episode(observations, first["action"], first["reward"], False)

    plain = {"critic_norm": False, "actor_norm": False, "observation_norm": False}
    work = {"hidden": (256, 256), "batch_size": 256, "updates_per_step": 1, "policy_delay": 2}
    work |= {"warmup_steps": WARMUP, "train_every": train_every, "prioritized": False}
    ecmem.train(
        env,
        agent,
        steps,
        eval_episodes=0,
        progress=False,
        on_episode=fill,
        **plain,
        **work,
        **options,
    )


def train_peer(env: Stopwatch, steps: int, train_every: int, package: str) -> None:
    from stable_baselines3.common.noise import NormalActionNoise

    __import__(package).TD3(
        "MlpPolicy",
        env,
        batch_size=256,
        learning_starts=WARMUP,
        train_freq=train_every,
        gradient_steps=train_every,
        action_noise=NormalActionNoise(np.zeros(6), np.full(6, 0.1)),
        policy_kwargs={"net_arch": [256, 256]},
        seed=0,
        device="cpu",
    ).learn(steps)


def main() -> None:
    request = json.loads(sys.argv[1])
    launched, timed, env = request.pop("launched"), request.pop("timed"), Stopwatch()
    first = WARMUP + SETTLING
    (train_peer if "package" in request else train_ecmem)(env, first + timed + 1, **request)
    result = {
        "steps_per_second": timed / (env.times[first + timed] - env.times[first]),
        "startup_seconds": env.times[WARMUP + request["train_every"]] - launched,
        "peak_ram_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

"""What credit costs, on HalfCheetah's steps under random actions, with rewards delayed by 20."""

import time
from itertools import cycle, islice
from pathlib import Path

import gymnasium
import numpy as np

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results" / "speed_credit.csv"
DELAY = 20


def episode(env: gymnasium.Env) -> tuple:
    """As `add_episode` takes it."""
    first, actions = env.reset()[0], [env.action_space.sample() for _ in range(1000)]
    observations, rewards, *_ = zip(*map(env.step, actions), strict=True)
    paid = np.zeros(1000)
    paid[DELAY - 1 :: DELAY] = np.reshape(rewards, (-1, DELAY)).sum(axis=1)
    return np.array([first, *observations]), np.array(actions), paid, False


def seconds(call) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def main() -> None:
    env = gymnasium.make("HalfCheetah-v5")
    env.reset(seed=0)
    env.action_space.seed(0)
    episodes = cycle([episode(env) for _ in range(70)])  # more steps than a fit reads
    memory = ecmem.EpisodicMemory(10**6, env.observation_space, env.action_space)
    lines = ["steps stored,seconds of a fit,seconds of credit in the last 100000 steps"]
    for size in (100_000, 1_000_000):
        while len(memory) < size - 100_000:
            memory.add_episode(*next(episodes))
        spent = sum(
            seconds(lambda each=each: (memory.add_episode(*each), memory.update_credit()))
            for each in islice(episodes, 100)
        )
        assert memory.update_credit()["credit_in_use"]
        lines.append(f"{size},{seconds(memory.redistribute):.2f},{spent:.1f}")
    RESULTS.write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

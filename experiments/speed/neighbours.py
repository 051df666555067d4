"""The time and the recall of `memory.nearest`, as the memory grows and then turns over.

python experiments/speed/neighbours.py
"""

import time
from pathlib import Path

import gymnasium
import numpy as np
from sklearn.neighbors import NearestNeighbors

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_neighbours.csv"
CAPACITY = 1_000_000
QUERIES = 1000
K = 10


def main() -> None:
    env = gymnasium.make("Hopper-v5", terminate_when_unhealthy=False, max_episode_steps=50)
    env.action_space.seed(0)

    def episode(seed: int) -> np.ndarray:
        first = env.reset(seed=seed)[0]
        return np.array([first, *(env.step(env.action_space.sample())[0] for _ in range(50))])

    # Real episodes, each used many times with a little noise, stand in for a long run.
    real = np.array([episode(seed) for seed in range(400)])
    rng = np.random.default_rng(0)
    memory = ecmem.EpisodicMemory(CAPACITY, env.observation_space, env.action_space)
    queries = np.concatenate([episode(seed)[1:] for seed in range(400, 400 + QUERIES // 50)])
    lines = ["steps added,indexing s,one query µs,in a batch µs,recall of 10"]
    added = 0
    for total in (10_000, 100_000, 1_000_000, 1_500_000):
        for added in range(added + 50, total + 1, 50):  # noqa: B020
            observations = rng.normal(real[added // 50 % len(real)], 0.1)
            memory.add_episode(observations, np.zeros((50, 3)), np.zeros(50), False)
        times = [time.perf_counter()]
        memory.nearest(queries[0])
        times.append(time.perf_counter())
        for query in queries:
            memory.nearest(query, K)
        times.append(time.perf_counter())
        found = memory.nearest(queries, K)["id"]
        times.append(time.perf_counter())
        exact = NearestNeighbors(algorithm="brute").fit(memory.embeddings(memory.ids()))
        true = memory.ids()[exact.kneighbors(queries.astype("f"), K)[1]]
        recall = (found[:, :, None] == true[:, None]).any(axis=2).mean()
        indexing, single, batched = np.diff(times) * [1, 1e6 / QUERIES, 1e6 / QUERIES]
        lines.append(f"{total},{indexing:.2f},{single:.0f},{batched:.0f},{recall:.3f}")
    RESULTS.write_text("\n".join(lines) + "\n")
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()

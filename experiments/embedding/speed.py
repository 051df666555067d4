"""The seconds that a large map takes, beside scikit-learn's t-SNE of a smaller one.

Both get Hopper's observations under random actions, and all cores. Nothing comes from the cache.
"""

import os
import tempfile
import time
from pathlib import Path

import gymnasium
from sklearn.manifold import TSNE

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results" / "speed_maps.csv"


def played(steps: int) -> ecmem.EpisodicMemory:
    env = gymnasium.make("Hopper-v5")
    memory = ecmem.EpisodicMemory(steps, env.observation_space, env.action_space)
    obs, _ = env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(steps):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        memory.add(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    return memory


def main() -> None:
    memory = played(20_000)
    lines = ["method,rows,seconds,trustworthiness"]
    for rows in (3000, 20_000):
        began = time.perf_counter()
        chart = ecmem.embed(memory, rows=rows, progress=False)
        seconds = time.perf_counter() - began
        lines.append(f"ecmem,{rows},{seconds:.1f},{chart.quality['trustworthiness']:.3f}")

    chart = ecmem.embed(memory, method="pca", rows=8000)
    began = time.perf_counter()
    chart.coordinates = TSNE(random_state=0, n_jobs=-1).fit_transform(chart.features)
    seconds = time.perf_counter() - began
    lines.append(f"scikit-learn,8000,{seconds:.1f},{chart.quality['trustworthiness']:.3f}")
    RESULTS.write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        main()

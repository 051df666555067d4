"""The time of a full sweep, and the RAM of 1,000,000 HalfCheetah steps beside Stable-Baselines3's.

python experiments/speed/memory.py
"""

import subprocess
import time
from statistics import median

import numba
import numpy as np
import psutil
from gymnasium import spaces
from learners import HERE, install_peers

import ecmem
from ecmem.memory.summary import bytes_used

STEPS = 1_000_000
RESULTS = HERE.parent / "results/speed_memory.csv"

PEER_BYTES = f"""
import numpy as np
from gymnasium.spaces import Box
from stable_baselines3.common.buffers import ReplayBuffer
buffer = ReplayBuffer({STEPS}, Box(-np.inf, np.inf, (17,), np.float64), Box(-1, 1, (6,)), "cpu")
print(sum(value.nbytes for value in vars(buffer).values() if isinstance(value, np.ndarray)))
"""


@numba.njit
def bare_sweep(rewards: np.ndarray, values: np.ndarray, ends: np.ndarray) -> np.ndarray:
    returns = np.empty(len(rewards))
    onward = -np.inf
    for step in range(len(rewards) - 1, -1, -1):
        onward = rewards[step] + 0.99 * (values[step] if ends[step] else max(values[step], onward))
        returns[step] = onward
    return returns


def filled(capacity: int, episodes: int) -> ecmem.EpisodicMemory:
    """With targets, Monte Carlo returns and priorities all in use."""
    rng = np.random.default_rng(0)
    observations = spaces.Box(-np.inf, np.inf, (17,), np.float64)
    memory = ecmem.EpisodicMemory(capacity, observations, spaces.Box(-1, 1, (6,)))
    for _ in range(episodes):
        steps = rng.normal(size=(1001, 17)), rng.uniform(-1, 1, (1000, 6)), rng.normal(size=1000)
        memory.add_episode(*steps, terminated=False)
        batch = memory.sample(10, prioritized=True)
        memory.update_priorities(batch["id"], rng.random(10))
    return memory


def main() -> None:
    filled(1000, 2)  # so that loading the kernels is not counted
    before = psutil.Process().memory_info().rss
    memory = filled(STEPS, 1300)  # wrapped, which is the slower case
    figures = {"resident bytes a step": (psutil.Process().memory_info().rss - before) / STEPS}
    figures |= {f"bytes a step: {name}": size / STEPS for name, size in bytes_used(memory).items()}
    peer = subprocess.check_output([install_peers(), "-c", PEER_BYTES])
    figures["Stable-Baselines3 bytes a step"] = int(peer) / STEPS

    values = np.random.default_rng(1).normal(size=STEPS)
    batch = memory.get(memory.ids())
    sweeps = {
        "bare loop ms": lambda: bare_sweep(batch["reward"], values, batch["truncated"]),
        "sweep ms": lambda: memory.sweep(values),
    }
    seconds: dict[str, list[float]] = {name: [] for name in sweeps}
    for _ in range(31):
        for name, sweep in sweeps.items():
            began = time.perf_counter()
            sweep()
            seconds[name].append(time.perf_counter() - began)
    np.testing.assert_allclose(memory.get(memory.ids())["target"], sweeps["bare loop ms"]())
    figures |= {name: 1000 * median(times) for name, times in seconds.items()}
    RESULTS.write_text("figure,value\n" + "".join(f"{k},{v:.2f}\n" for k, v in figures.items()))
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()

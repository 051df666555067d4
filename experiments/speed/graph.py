"""Seconds for a sweep of a merged memory, on graphs of several shapes and sizes, at γ = 0.99.

python experiments/speed/graph.py
"""

import time
from pathlib import Path

import numpy as np
from gymnasium import spaces

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_graph.csv"
SIZES = (10_000, 100_000, 1_000_000)
SHAPES = {"maze": (True, 0.0), "slippery maze": (True, 0.2)}
SHAPES |= {"random": (False, 0.0), "random with chance": (False, 0.2)}


def walked(steps: int, maze: bool, slip: float) -> ecmem.EpisodicMemory:
    """Random walks of 100 steps over steps / 10 nodes with 4 actions, of which 1% pay a reward."""
    rng = np.random.default_rng(0)
    side = int((steps / 10) ** 0.5)
    nodes = side * side
    leads = (np.arange(nodes)[:, None] + [1, -1, side, -side]) % nodes
    leads = leads if maze else rng.integers(nodes, size=(nodes, 4))
    amounts = rng.random(nodes)
    pay = np.where(rng.random(nodes) < 0.01, amounts, 0.0)
    actions = rng.integers(4, size=(steps // 100, 100))
    taken = np.where(rng.random(actions.shape) < slip, rng.integers(4, size=actions.shape), actions)
    paths = [rng.integers(nodes, size=len(actions))]
    for column in taken.T:
        paths.append(leads[paths[-1], column])
    memory = ecmem.EpisodicMemory(steps, spaces.Discrete(nodes), spaces.Discrete(4), merge="exact")
    for path, chosen in zip(np.transpose(paths), actions, strict=True):
        memory.add_episode(path, chosen, pay[path[1:]], terminated=False)
    return memory


def seconds(memory: ecmem.EpisodicMemory) -> float:
    began = time.perf_counter()
    memory.sweep(np.zeros(len(memory)))
    return time.perf_counter() - began


def main() -> None:
    seconds(walked(SIZES[0], True, 0.2))  # compiles the kernels
    lines = ["graph," + ",".join(map(str, SIZES))]
    for name, shape in SHAPES.items():
        lines.append(",".join([name, *(f"{seconds(walked(n, *shape)):.3f}" for n in SIZES)]))
        print(lines[-1])
    RESULTS.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()

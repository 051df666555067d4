"""Many short runs in one process, as in a search: python experiments/speed/short_runs.py

Each has another seed and learning rate, and ends after its first round of updates. The first
process finds no code that XLA has compiled before, and the second finds the first one's. A third
only imports TensorFlow.
"""

import gc
import importlib
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_short_runs.csv"
SHOWN = {"first": (1,), "second": (1, 2, 3, 10)}


def runs_of(process: str) -> list[str]:
    lines = []
    settings = {"warmup_steps": 100, "eval_episodes": 0, "progress": False}
    for run in range(1, SHOWN[process][-1] + 1):
        began = time.perf_counter()
        ecmem.train("Pendulum-v1", steps=200, seed=run, learning_rate=1e-3 / run, **settings)
        seconds = time.perf_counter() - began
        gc.collect()
        if run in SHOWN[process]:
            resident = psutil.Process().memory_info().rss / 1e6
            lines.append(f"{process},{run},{seconds:.2f},{resident:.0f}")
    return lines


def bare_import() -> str:
    began = time.perf_counter()
    importlib.import_module("tensorflow")
    resident = psutil.Process().memory_info().rss / 1e6
    return f"import tensorflow,,{time.perf_counter() - began:.2f},{resident:.0f}"


def main() -> None:
    lines = ["process,run,seconds,resident MB"]
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            lines += [line for each in pool.map(runs_of, SHOWN) for line in each]
            lines.append(pool.submit(bare_import).result())
    RESULTS.write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

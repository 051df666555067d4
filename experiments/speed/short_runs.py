"""Many short runs in one process, as in a search: python experiments/speed/short_runs.py

Each has another seed and learning rate, and ends after its first round of updates.
"""

import gc
import time
from pathlib import Path

import psutil

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_short_runs.csv"
SHOWN = (1, 2, 3, 10, 20, 30)


def main() -> None:
    lines = ["run,seconds,resident MB"]
    settings = {"warmup_steps": 100, "eval_episodes": 0, "progress": False}
    for run in range(1, SHOWN[-1] + 1):
        began = time.perf_counter()
        ecmem.train("Pendulum-v1", steps=200, seed=run, learning_rate=1e-3 / run, **settings)
        seconds = time.perf_counter() - began
        gc.collect()
        if run in SHOWN:
            lines.append(f"{run},{seconds:.2f},{psutil.Process().memory_info().rss / 1e6:.0f}")
    RESULTS.write_text("\n".join(lines) + "\n")
    print(*lines, sep="\n")


if __name__ == "__main__":
    main()

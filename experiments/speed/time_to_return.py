"""Seconds from a command's start to a fixed return, for ecmem's default and for its peers.

    python experiments/speed/time_to_return.py

Each run has one core to itself, and two run at a time. Use an idle Linux machine. It goes on from
the runs in its results file; delete that to begin again.
"""

import csv
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from learners import HERE, answer_of, install_peers

RESULTS = HERE.parent / "results/speed_time_to_return.csv"
COLUMNS = ("task", "method", "seed", "reached", "seconds", "steps", "best return")

# The mean of so many greedy `episodes`, played `every` so many steps, must reach the `goal`.
PENDULUM = {"env": "Pendulum-v1", "goal": -200, "every": 250, "episodes": 10, "limit": 120}
CHEETAH = {"env": "HalfCheetah-v5", "goal": 2000, "every": 2000, "episodes": 2, "limit": 120}
TASKS: dict[str, dict[str, Any]] = {
    "Pendulum": PENDULUM | {"delay": 1},
    "HalfCheetah": CHEETAH | {"delay": 1},
    "HalfCheetah, delay 20": CHEETAH | {"delay": 20},
}

# The peers have small networks, long rounds and bold steps, and so are quicker than with RL
# Baselines3 Zoo's settings. On seed 100 of HalfCheetah, LayerNorm and DroQ made them slower.
QUICK = {"batch_size": 128, "learning_rate": 3e-3, "ent_coef": "auto_0.1"}
QUICK |= {"train_freq": 50, "gradient_steps": 50}
SIZES = {
    "Pendulum-v1": {"learning_starts": 250, "policy_kwargs": {"net_arch": [64, 64]}},
    "HalfCheetah-v5": {"learning_starts": 2500, "policy_kwargs": {"net_arch": [128, 128]}},
}


def methods(env: str) -> dict[str, dict[str, Any]]:
    quick = QUICK | SIZES[env]
    return {
        "ecmem": {},
        "Stable-Baselines3 SAC": {"peer": "stable_baselines3.SAC", "tau": 0.02, **quick},
        "SBX SAC": {"peer": "sbx.SAC", "tau": 0.02, **quick},
        "SBX CrossQ": {"peer": "sbx.CrossQ", "policy_delay": 2, **quick},
    }


def race(name: str, method: str, peers: Path, core: int) -> None:
    """Seeds 0 to 2. After two runs out of time, the median is known to be past the limit."""
    options = methods(TASKS[name]["env"])[method]
    python = peers if options else sys.executable
    program = ["env", "OMP_NUM_THREADS=1", "taskset", "-c", str(core), python, HERE / "race.py"]
    with RESULTS.open() as file:
        rows = [x for x in csv.DictReader(file) if (x["task"], x["method"]) == (name, method)]
    while len(rows) < 3 and sum(str(x["reached"]) == "False" for x in rows) < 2:
        result = answer_of(program, {"task": TASKS[name], "seed": len(rows), **options})
        rows.append({"task": name, "method": method, "seed": len(rows), **result})
        with RESULTS.open("a", newline="") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(rows[-1])


def main() -> None:
    peers, races = install_peers(), SimpleQueue()
    if not RESULTS.exists():
        RESULTS.write_text(",".join(COLUMNS) + "\n")
    cores = sorted(os.sched_getaffinity(0))[:2]
    entries = [(name, method) for name, task in TASKS.items() for method in methods(task["env"])]
    for entry in entries + [None] * len(cores):
        races.put(entry)

    def work(core: int) -> None:
        for name, method in iter(races.get, None):
            race(name, method, peers, core)

    with tempfile.TemporaryDirectory() as cache, ThreadPoolExecutor(len(cores)) as pool:
        os.environ["XDG_CACHE_HOME"] = cache  # so that ecmem's first seed pays for compiling
        list(pool.map(work, cores))
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()

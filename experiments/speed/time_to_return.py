"""Seconds from a command's start to a fixed return, for ecmem's default and for its peers.

    python experiments/speed/time_to_return.py
    python experiments/speed/time_to_return.py --discrete

Each run has two cores to itself. Use an idle Linux machine. It goes on from the runs in its results
file; delete that to begin again.
"""

import argparse
import csv
import os
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from learners import HERE, answer_of, install_peers

RESULTS = HERE.parent / "results/speed_time_to_return.csv"
DISCRETE_RESULTS = HERE.parent / "results/speed_time_to_return_discrete.csv"
COLUMNS = ("task", "method", "seed", "reached", "seconds", "steps", "best return")
CORES = 2
LIMIT = 60  # the seconds that a run may take

# The mean of so many greedy `episodes`, played `every` so many steps, must reach the `goal`.
PENDULUM = {"env": "Pendulum-v1", "goal": -200, "every": 250, "episodes": 10}
CHEETAH = {"env": "HalfCheetah-v5", "goal": 2000, "every": 2000, "episodes": 2}
TASKS: dict[str, dict[str, Any]] = {
    "Pendulum": PENDULUM | {"delay": 1},
    "HalfCheetah": CHEETAH | {"delay": 1},
    "HalfCheetah, delay 20": CHEETAH | {"delay": 20},
}
DISCRETE_TASKS: dict[str, dict[str, Any]] = {
    "CartPole": {"env": "CartPole-v1", "goal": 475, "every": 1000, "episodes": 5, "delay": 1}
}

# The peers have small networks, long rounds and bold steps, and so are quicker than with RL
# Baselines3 Zoo's settings. On seed 100 of HalfCheetah, LayerNorm and DroQ made them slower.
QUICK = {"batch_size": 128, "learning_rate": 3e-3, "ent_coef": "auto_0.1"}
QUICK |= {"train_freq": 50, "gradient_steps": 50}
SIZES = {
    "Pendulum-v1": {"learning_starts": 250, "policy_kwargs": {"net_arch": [64, 64]}},
    "HalfCheetah-v5": {"learning_starts": 2500, "policy_kwargs": {"net_arch": [128, 128]}},
}
SHORT_ROLLOUTS = {
    "n_steps": 256,
    "batch_size": 256,
    "n_epochs": 20,
    "learning_rate": 1e-3,
    "gamma": 0.98,
    "gae_lambda": 0.8,
}


class Race(NamedTuple):
    """One method on one task."""

    name: str
    method: str
    task: dict[str, Any]
    options: dict[str, Any]  # of a peer; ecmem has none


def methods(env: str) -> dict[str, dict[str, Any]]:
    if env == "CartPole-v1":
        ppo = {"peer": "stable_baselines3.PPO"}
        return {
            "ecmem": {},
            "Stable-Baselines3 PPO": ppo,
            "Stable-Baselines3 PPO, short rollouts": ppo | SHORT_ROLLOUTS,
        }
    quick = QUICK | SIZES[env]
    return {
        "ecmem": {},
        "Stable-Baselines3 SAC": {"peer": "stable_baselines3.SAC", "tau": 0.02, **quick},
        "SBX SAC": {"peer": "sbx.SAC", "tau": 0.02, **quick},
        "SBX CrossQ": {"peer": "sbx.CrossQ", "policy_delay": 2, **quick},
    }


def run_seeds(race: Race, peers: Path, results: Path) -> None:
    """Seeds 0 to 2. After two runs out of time, the median is known to be past the limit."""
    python = peers if race.options else sys.executable
    cores = sorted(os.sched_getaffinity(0))[:CORES]
    pinned = ["taskset", "-c", ",".join(map(str, cores))]
    program = ["env", f"OMP_NUM_THREADS={len(cores)}", *pinned, python, HERE / "race.py"]
    names = {"task": race.name, "method": race.method}
    with results.open() as file:
        rows = [row for row in csv.DictReader(file) if names.items() <= row.items()]
    while len(rows) < 3 and sum(str(row["reached"]) == "False" for row in rows) < 2:
        result = answer_of(program, {"task": race.task, "seed": len(rows), **race.options})
        rows.append({**names, "seed": len(rows), **result})
        with results.open("a", newline="") as file:
            csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(rows[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--discrete", action="store_true", help="race on CartPole")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    tasks = DISCRETE_TASKS if options.discrete else TASKS
    results = options.out or (DISCRETE_RESULTS if options.discrete else RESULTS)
    peers = install_peers()
    if not results.exists():
        results.write_text(",".join(COLUMNS) + "\n")

    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache  # so that ecmem's first seed pays for compiling
        for name, task in tasks.items():
            for method, settings in methods(task["env"]).items():
                run_seeds(Race(name, method, task | {"limit": LIMIT}, settings), peers, results)
    print(results.read_text())


if __name__ == "__main__":
    main()

"""Seconds from a command's start to a fixed return, for ecmem's default and for its peers.

    python experiments/speed/time_to_return.py

Run it on an idle machine. It goes on from the runs in its results file; delete that to begin again.
"""

import csv
import itertools
import sys
from typing import Any

from learners import HERE, install_peers, measure

RESULTS = HERE.parent / "results/speed_time_to_return.csv"
COLUMNS = ("task", "method", "seed", "reached", "seconds", "steps", "best return")

# The mean of so many greedy `episodes`, played `every` so many steps, must reach the `goal`.
PENDULUM = {"env": "Pendulum-v1", "goal": -200, "every": 250, "episodes": 10, "limit": 60}
CHEETAH = {"env": "HalfCheetah-v5", "goal": 2000, "every": 2000, "episodes": 2, "limit": 120}
TASKS: dict[str, dict[str, Any]] = {
    "Pendulum": PENDULUM | {"delay": 1},
    "HalfCheetah": CHEETAH | {"delay": 1},
    "HalfCheetah, delay 20": CHEETAH | {"delay": 20},
}

# The peers' settings are RL Baselines3 Zoo's for each task, and DroQ's are from SBX's README.
DROQ = {"gradient_steps": 20, "policy_delay": 20}
DROQ |= {"policy_kwargs": {"dropout_rate": 0.01, "layer_norm": True}}
SAC = {"Pendulum-v1": {"learning_rate": 1e-3}, "HalfCheetah-v5": {"learning_starts": 10_000}}
CROSSQ = {
    "Pendulum-v1": {"policy_delay": 2, "policy_kwargs": {"net_arch": [256, 256]}},
    "HalfCheetah-v5": {
        "learning_starts": 5000,
        "policy_kwargs": {"net_arch": {"pi": [256, 256], "qf": [2048, 2048]}},
    },
}


def methods(env: str) -> dict[str, dict[str, Any]]:
    return {
        "ecmem": {},
        "Stable-Baselines3 SAC": {"peer": "stable_baselines3.SAC", **SAC[env]},
        "SBX SAC": {"peer": "sbx.SAC", **SAC[env]},
        "SBX DroQ": {"peer": "sbx.SAC", **SAC[env], **DROQ},
        "SBX CrossQ": {"peer": "sbx.CrossQ", **CROSSQ[env]},
    }


def main() -> None:
    peers = install_peers()
    if not RESULTS.exists():
        RESULTS.write_text(",".join(COLUMNS) + "\n")
    for seed, (name, task) in itertools.product(range(3), TASKS.items()):
        for method, options in methods(task["env"]).items():
            with RESULTS.open() as file:
                before = [x for x in csv.DictReader(file) if x["task"] == name]
            before = [x for x in before if x["method"] == method]
            # After two runs out of time, the median of three is past the limit too.
            if len(before) > seed or sum(x["reached"] == "False" for x in before) == 2:
                continue
            request = {"task": task, "seed": seed, **options}
            row = {"task": name, "method": method, "seed": seed}
            row |= measure(peers if options else sys.executable, request, "race.py")
            print(row, file=sys.stderr)
            with RESULTS.open("a", newline="") as file:
                csv.DictWriter(file, COLUMNS, lineterminator="\n").writerow(row)


if __name__ == "__main__":
    main()

"""Steps a second, start-up time and peak RAM of ecmem, SBX and Stable-Baselines3 on the same work.

    python experiments/speed/learners.py

The peers are installed into .venv-peers, or into the folder that PEERS_VENV names. Run it on an
idle machine. Each repeat runs every case in turn, so that a drift in the machine's speed falls on
all alike.
"""

import argparse
import csv
import itertools
import json
import operator
import os
import subprocess
import sys
import tempfile
import time
import timeit
import venv
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("PEERS_VENV", HERE.parents[1] / ".venv-peers"))
RESULTS = HERE.parent / "results/speed_learners.csv"

# TD3 with two plain layers, batches as large as a layer, one update a step and a policy delay of 2.
OURS = {"updates_per_step": 1, "policy_delay": 2}
OURS |= dict.fromkeys(("critic_norm", "actor_norm", "observation_norm", "prioritized"), False)
# The paper's actor, which does the same work as the others'.
OURS |= {
    "target_policy": True,
    "policy_smoothing": 0,
    "policy_critic": "first",
    "pessimism": 0,
    "policy_average": 0,
}

METHODS: dict[str, dict[str, Any]] = {
    "Stable-Baselines3": {"peer": "stable_baselines3.TD3"},
    "SBX": {"peer": "sbx.TD3"},
    "td3": {"agent": "td3", "stored": 10_000, **OURS},
    "em-td3": {"agent": "em-td3", "stored": 10_000, **OURS},
    "td3, in one lane": {"agent": "td3", "stored": 10_000, "policy_apart": False, **OURS},
    "em-td3, 1,000,000 stored": {"agent": "em-td3", "stored": 1_000_000, **OURS},
    "td3, bfloat16": {"agent": "td3", "precision": "bfloat16", **OURS},
}
# Each method, its width, and the steps between its rounds of updates.
CASES = [(name, 128, 50) for name in list(METHODS)[:5]] + [(name, 256, 50) for name in METHODS]
CASES += [(name, 256, 1) for name in list(METHODS)[:3]]


def request_for(name: str, width: int, train_every: int, steps: int) -> dict[str, Any]:
    request = METHODS[name] | {"batch_size": width, "train_every": train_every}
    request["timed"] = steps * 256 // width if train_every > 1 else steps // 2
    if "peer" in request:
        return request | {"policy_kwargs": {"net_arch": [width, width]}}
    return request | {"hidden": (width, width)}


def install_peers() -> Path:
    python = PEERS / "bin/python"
    if not python.exists():
        venv.create(PEERS, with_pip=True)
    subprocess.run([python, "-m", "pip", "install", "-qqr", HERE / "peers.txt"], check=True)
    return python


def measure(python: Path | str, request: dict[str, Any]) -> dict[str, float]:
    return answer_of([python, HERE / "measure.py"], request)


def answer_of(program: list[Path | str], request: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        command = [*program, json.dumps(request | {"launched": time.time()})]
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(result.stdout.splitlines()[-1])


def operations_per_step(width: int) -> float:
    """The floating-point operations of the matrix products that one TD3 update needs."""
    actor, critic = (
        [2 * width * inputs * outputs for inputs, outputs in itertools.pairwise(sizes)]
        for sizes in ((17, width, width, 6), (23, width, width, 1))
    )
    targets = sum(actor) + 2 * sum(critic)
    critics = 2 * (3 * sum(critic) - critic[0])
    policy = 3 * sum(actor) - actor[0] + 2 * sum(critic)
    return targets + critics + policy / 2


def operations_per_second() -> float:
    """The best that NumPy or TensorFlow does on large float32 products, with all cores.

    NumPy's BLAS alone would not do: on a processor that it does not know, it leaves AVX-512 unused.
    """
    from ecmem.networks.backend import tf

    ones = np.ones((2048, 2048), np.float32)
    with tf.device("CPU:0"):
        seconds = [
            min(timeit.repeat(partial(operator.matmul, matrix, matrix), number=1, repeat=10))
            for matrix in (ones, tf.constant(ones))
        ]
    return 2 * 2048**3 / min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=1500, help="timed steps, at a width of 256")
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()
    peers = install_peers()
    results: dict[tuple[str, int, int], list[dict[str, float]]] = {case: [] for case in CASES}
    most = 0.0
    for _ in range(options.repeats):
        with ProcessPoolExecutor(1) as pool:  # our own peak RAM would count in each case's
            most = max(most, pool.submit(operations_per_second).result())
        for case in CASES:
            request = request_for(*case, options.steps)
            results[case].append(measure(peers if "peer" in request else sys.executable, request))
            print(*case, results[case][-1], file=sys.stderr)

    rows = []
    for (name, width, train_every), repeats in results.items():
        speeds = [result["steps_per_second"] for result in repeats]
        row = {"case": name, "width": width, "train_every": train_every}
        row |= {key: round(median(result[key] for result in repeats), 1) for key in repeats[0]}
        row |= {"slowest": round(min(speeds), 1), "fastest": round(max(speeds), 1)}
        share = median(speeds) * operations_per_step(width) / most
        rows.append(row | {"share_of_limit": round(share, 2)})
    with options.out.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
    print(options.out.read_text())


if __name__ == "__main__":
    main()

"""The time that 100,000 HalfCheetah steps take, for REDQ and for ecmem's agents at 256-256.

    python experiments/speed/recipes.py

REDQ's work is done by SBX's SAC: ten critics, 20 updates a step, and one of the policy. It values
each target by all ten critics where REDQ draws two, so a fifth of its arithmetic is not REDQ's.
Run it on an idle machine.
"""

import sys
from statistics import median
from typing import Any

from learners import HERE, install_peers, measure

RESULTS = HERE.parent / "results/speed_recipes.csv"
REPEATS = 3
STEPS = 100_000

REDQ = {"updates": 20, "policy_delay": 20, "batch_size": 256, "policy_kwargs": {"n_critics": 10}}
CASES: dict[str, dict[str, Any]] = {
    "REDQ": {"peer": "sbx.SAC", "train_every": 1, "timed": 100, **REDQ},
    "em-td3": {"agent": "em-td3", "train_every": 100, "timed": 2000},
    "em-sac": {"agent": "em-sac", "train_every": 100, "timed": 2000},
}


def main() -> None:
    peers = install_peers()
    speeds = {name: [] for name in CASES}
    for _ in range(REPEATS):
        for name, request in CASES.items():
            result = measure(peers if "peer" in request else sys.executable, request)
            speeds[name].append(result["steps_per_second"])
            print(name, result, file=sys.stderr)

    lines = ["method,steps a second,minutes,share of REDQ's time"]
    for name, repeats in speeds.items():
        speed = median(repeats)
        share = median(speeds["REDQ"]) / speed
        lines.append(f"{name},{speed:.1f},{STEPS / speed / 60:.1f},{share:.3f}")
    RESULTS.write_text("\n".join(lines) + "\n")
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()

"""What episodic targets cost: python experiments/speed/targets.py

Whole runs differ by more than this cost, as the machine's speed drifts. So `td3` and `em-td3` take
turns in one process, a round of 50 updates each, on the work of `learners.py`.
"""

import timeit

import numpy as np
from learners import HERE, OURS
from measure import SETTLING, WARMUP, Stopwatch, train_ecmem

# In one lane, so that a round has ended when its call returns.
SETTINGS = OURS | {
    "batch_size": 256,
    "hidden": (256, 256),
    "train_every": 50,
    "policy_apart": False,
}
RESULTS = HERE.parent / "results/speed_targets.csv"
TURNS = 100


def main() -> None:
    lines = ["steps stored,td3 ms,em-td3 ms,ratio,lower quartile,upper quartile"]
    for stored in (10_000, 1_000_000):
        runs = [
            train_ecmem(Stopwatch(), WARMUP + SETTLING, name, stored=stored, **SETTINGS)
            for name in ("td3", "em-td3")
        ]
        seconds = np.array(
            [[timeit.timeit(run.agent.run_round, number=1) for run in runs] for _ in range(TURNS)]
        )
        plain, episodic = 1000 * np.median(seconds, axis=0)
        ratio, low, high = np.percentile(seconds[:, 1] / seconds[:, 0], [50, 25, 75])
        held = len(runs[1].memory)
        lines.append(f"{held},{plain:.1f},{episodic:.1f},{ratio:.2f},{low:.2f},{high:.2f}")
    RESULTS.write_text("\n".join(lines) + "\n")
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()

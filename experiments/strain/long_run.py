"""Resident RAM over 1,000,000 steps of em-td3 on Pendulum, with a memory of 100,000.

    python experiments/strain/long_run.py

The networks are small and the updates few, so that it takes minutes. It still makes 10,000 rounds.
"""

import tempfile
from pathlib import Path

import psutil

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/strain_long_run.csv"


def main() -> None:
    lines = ["step,resident MB"]

    def note(run, row):
        lines.append(f"{row['step']},{psutil.Process().memory_info().rss / 1e6:.0f}")

    settings = {"memory_size": 100_000, "hidden": (32, 32), "updates_per_step": 0.02, "threads": 1}
    with tempfile.TemporaryDirectory() as out:
        ecmem.train(
            "Pendulum-v1", steps=10**6, out=out, eval_every=100_000, on_evaluation=note, **settings
        )
    RESULTS.write_text("\n".join(lines) + "\n")
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()

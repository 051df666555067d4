"""Trains on Pendulum with late rewards, and draws the manual's maps: python plots/maps.py"""

from pathlib import Path

import ecmem

PLOTS = Path(__file__).resolve().parent


def main() -> None:
    run = ecmem.train("Pendulum-v1", steps=12_000, reward_delay=10, eval_every=1500, threads=1)
    chart = ecmem.embed(run)
    for name in ("overview", "spaces", "training", "lift", "errors"):
        figure = getattr(chart, f"plot_{name}")()
        figure.savefig(PLOTS / f"map_{name}.png", dpi=110, bbox_inches="tight")


if __name__ == "__main__":
    main()

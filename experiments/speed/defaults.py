"""The default agents beside SBX, over a run's first steps, compiling included.

    python experiments/speed/defaults.py

ecmem's agents have their own actor, credit and history. SBX is given their widths, batches, warm-up
and numbers of updates. Run it on an idle machine. Each repeat runs every case in turn, and the
first finds no code that XLA has compiled before.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from learners import HERE, install_peers, measure

from ecmem.agents.table import resolve
from ecmem.tables.spreadsheets import write_sheet

RESULTS = HERE.parent / "results/speed_defaults.csv"

# Changes to em-td3's defaults, beside which SBX does the same work as ever.
VARIANTS = {
    "a Keras critic": {"critic_network": "measure:plain_critic"},
    "a schedule": {"learning_rate": "measure:falling_rate"},
    "lagged": {"policy_lag": True},
}


class Work(NamedTuple):
    """What each of the `agents` and the `peer` is timed on. The peer copies the first agent."""

    env: str
    agents: tuple[str, ...]
    peer: str
    changes: dict[str, Any]
    share_of_steps: float = 1.0
    with_variants: bool = False


WIDE = {"hidden": (256, 256), "batch_size": 256}
WORKS = {
    "128 wide": Work("HalfCheetah-v5", ("em-td3", "td3"), "sbx.TD3", {}, with_variants=True),
    "256 wide": Work("HalfCheetah-v5", ("em-td3",), "sbx.TD3", WIDE),
    "every step": Work("HalfCheetah-v5", ("em-td3",), "sbx.TD3", {"train_every": 1}, 0.5),
    "discrete": Work("CartPole-v1", ("em-dqn",), "sbx.DQN", {}),
}


def requests_for(work: Work, steps: int, warmup: int | None) -> dict[str, dict[str, Any]]:
    """By case, what `measure.py` is asked. SBX's is the first."""
    settings = resolve(work.agents[0], work.changes).settings
    shared = {
        "env": work.env,
        "untimed": 0,
        "timed": round(steps * work.share_of_steps),
        "warmup": settings["warmup_steps"] if warmup is None else warmup,
        "train_every": settings["train_every"],
    }
    peer = {
        "peer": work.peer,
        "updates": settings["updates_per_step"],
        "batch_size": settings["batch_size"],
        "policy_kwargs": {"net_arch": settings["hidden"]},
    }
    if "epsilon_steps" in settings:  # a random action costs less than a greedy one
        peer["exploration_fraction"] = settings["epsilon_steps"] / shared["timed"]

    requests = {"SBX": shared | peer}
    for agent in work.agents:
        requests[agent] = shared | work.changes | {"agent": agent}
    if work.with_variants:
        for name, variant in VARIANTS.items():
            requests[f"{work.agents[0]}, {name}"] = requests[work.agents[0]] | variant
    return requests


def row_of(repeats: list[dict[str, float]], of_sbx: list[dict[str, float]]) -> dict[str, float]:
    speeds = [result["steps_per_second"] for result in repeats]
    sbx_speed = median(result["steps_per_second"] for result in of_sbx)
    return {
        "steps a second": round(median(speeds)),
        "times SBX": round(median(speeds) / sbx_speed, 2),
        "slowest": round(min(speeds)),
        "fastest": round(max(speeds)),
        "CPU µs a step": round(median(result["cpu_us_per_step"] for result in repeats)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--works", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--warmup", type=int, help="in place of the agents' own, for a short trial")
    parser.add_argument("--out", type=Path, default=RESULTS)
    options = parser.parse_args()
    peers = install_peers()

    requests = {
        (name, case): request
        for name in options.works
        for case, request in requests_for(WORKS[name], options.steps, options.warmup).items()
    }
    results: dict[tuple[str, str], list[dict[str, float]]] = {key: [] for key in requests}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["XDG_CACHE_HOME"] = cache
        for _ in range(options.repeats):
            for key, request in requests.items():
                python = peers if "peer" in request else sys.executable
                results[key].append(measure(python, request))
                print(*key, results[key][-1], file=sys.stderr)

    rows = [
        {"work": name, "case": case} | row_of(repeats, results[name, "SBX"])
        for (name, case), repeats in results.items()
    ]
    write_sheet(options.out, rows)
    print(options.out.read_text(encoding="utf-8"))


if __name__ == "__main__":
    main()

"""The default agent on each kind of action space, as a share of the way from random to the best.

    python -m experiments.actions.training experiments/results/actions/training.csv

Runs that are in the file already are passed over. The defaults were tuned on seeds from 100 on.
"""

import argparse
import re
import time
from functools import partial
from pathlib import Path

import ecmem
from experiments.actions import tasks
from experiments.actions.rows import add_rows

TASKS = {
    "Offers": tasks.Offers,
    "Staffing": tasks.Staffing,
    "Staffing of 20": partial(tasks.Staffing, sites=20),
    "Meeting": tasks.Meeting,
    "Meeting paid at once": partial(tasks.Meeting, dense=True),
    "Restocking": tasks.Restocking,
    "Orders": tasks.Orders,
    "Orders as floats": partial(tasks.Orders, whole=False),
    "Treatment": tasks.Treatment,
}
EARLY = 8000  # steps, after which a policy is judged too


def measure(task, steps, seed):
    began = time.process_time()
    make = TASKS[task]
    shares = {}

    def judge(run, row):
        if row["step"] in (EARLY, steps):
            shares[row["step"]] = round(tasks.share_of_the_best(make(), run.predict), 3)

    settings = {"threads": 1, "eval_every": EARLY, "eval_episodes": 1, "progress": False}
    run = ecmem.train(make(), steps=steps, seed=seed, on_evaluation=judge, **settings)
    return {
        "agent": run.config["agent"],
        f"share at {EARLY}": shares.get(EARLY),
        "share": shares[steps],
        "CPU seconds": round(time.process_time() - began),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the CSV file to add rows to")
    parser.add_argument("--only", default="", help="a pattern for the tasks' names")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2, 3, 4])
    parser.add_argument("--steps", type=int, default=20_000)
    options = parser.parse_args()
    jobs = [
        {"task": name, "steps": options.steps, "seed": seed}
        for seed in options.seeds
        for name in filter(re.compile(options.only).search, TASKS)
    ]
    add_rows(options.out, jobs, measure)


if __name__ == "__main__":
    main()

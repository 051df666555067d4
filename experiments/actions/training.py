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
    "Restocking": tasks.Restocking,
    "Orders": tasks.Orders,
    "Orders as floats": partial(tasks.Orders, whole=False),
    "Treatment": tasks.Treatment,
}


def measure(task, steps, seed):
    began = time.process_time()
    make = TASKS[task]
    run = ecmem.train(make(), steps=steps, seed=seed, threads=1, eval_episodes=0, progress=False)
    seconds = time.process_time() - began
    return {
        "agent": run.config["agent"],
        "share": round(tasks.share_of_the_best(make(), run.predict), 3),
        "CPU seconds": round(seconds),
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

"""The default agent on tasks that pay late or hide their state, beside itself without each part.

    python -m experiments.history.training experiments/results/history/training.csv

Each run adds a row to the file, and runs that are there already are passed over. The defaults
were tuned on seeds from 100 on. POPGym's tasks need: pip install popgym
"""

import itertools
import re
import time
from contextlib import contextmanager
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd

import ecmem
from ecmem.learning import history
from ecmem.memory.redistribution import column
from experiments.history.further_tasks import FURTHER
from experiments.history.jobs import add_rows, parser_for


class Task(NamedTuple):
    """`random` and `best` are returns. Where the best is not known, a good policy's stands in."""

    env: str
    random: float
    best: float
    episodes: int = 500  # that a policy is judged on
    env_kwargs: dict | None = None
    has_rivals: bool = True  # whether it is also run without each part


def popgym(name, random):
    return Task(f"popgym:popgym-{name}-v0", random, best=1.0, episodes=50, has_rivals=False)


STEPS = 30_000
LATE = "experiments.credit.tasks"
HIDDEN = "experiments.history.tasks"
TASKS = {
    "EasyPlusXor": Task(f"{LATE}:EasyPlusXor", 10, 20),
    "Bump": Task(f"{LATE}:Bump", -0.45, 4.47),
    "SendAndDose": Task(f"{LATE}:SendAndDose", 0, 7.5),
    "ThreeWay": Task(f"{LATE}:ThreeWay", 0, 5),
    "Budget": Task(f"{LATE}:Budget", 1.16, 6.73),
    "Quota": Task(f"{LATE}:Quota", -1.84, 4.75),
    "TMaze": Task(f"{HIDDEN}:TMaze", 0, 1),
    "HiddenPipeline": Task(f"{HIDDEN}:HiddenPipeline", 64.6, 85.8),
    "LateAction": Task(f"{HIDDEN}:LateAction", -51.8, -10.7),
    "BlindCartPole": Task(f"{HIDDEN}:BlindCartPole", 22, 500, episodes=20),
    "TMaze of 100": Task(f"{HIDDEN}:TMaze", 0, 1, 100, {"length": 100}, has_rivals=False),
    "PositionOnlyCartPoleHard": popgym("PositionOnlyCartPoleHard", 0.04),
    "RepeatPreviousEasy": popgym("RepeatPreviousEasy", -0.5),
    "RepeatFirstEasy": popgym("RepeatFirstEasy", -0.5),
    "CountRecallEasy": popgym("CountRecallEasy", -0.93),
    "CartPole": Task("CartPole-v1", 22, 500, episodes=10, has_rivals=False),
    "Hopper": Task("Hopper-v5", np.nan, np.nan, episodes=5, has_rivals=False),
}
FURTHER_TASKS = {
    kind.__name__: Task(
        f"{kind.__module__}:{kind.__name__}", kind.random_return, kind.best_return, has_rivals=False
    )
    for kind in FURTHER
}
VARIANTS = {
    "default": {},
    "redistribute=false": {"redistribute": False},
    "history=false": {"history": False},
}


def mean_return_without_state(run, episodes):
    """That of a program which calls `run.policy`, on the run's evaluation seeds."""
    env = run.evaluation_recipe().make()
    total = 0.0
    for episode in range(episodes):
        obs, _ = env.reset(seed=run.options.eval_seed + episode)
        ended = False
        while not ended:
            obs, reward, terminated, truncated, _ = env.step(run.policy(obs))
            total += reward
            ended = terminated or truncated
    return total / episodes


@contextmanager
def timed(module, name):
    """Gives a list, to which each call of that function adds its CPU time."""
    function = getattr(module, name)
    spent = []

    def with_a_clock(*arguments):
        began = time.thread_time()
        result = function(*arguments)
        spent.append(time.thread_time() - began)
        return result

    with mock.patch.object(module, name, with_a_clock):
        yield spent


def measure(task, settings, steps, seed):
    began = time.process_time()
    with timed(history, "choose_past") as on_history, timed(column, "fit_credit") as on_credit:
        run = ecmem.train(
            task.env,
            env_kwargs=task.env_kwargs or {},
            steps=steps,
            seed=seed,
            threads=1,
            eval_episodes=0,
            progress=False,
            **settings,
        )
    seconds = time.process_time() - began
    remembered = run.agent.acting_policy().describe_history()
    with_state = np.mean(run.evaluate(task.episodes))
    without_state = mean_return_without_state(run, task.episodes) if remembered else with_state
    return {
        "return": round(with_state, 2),
        "run.policy": round(without_state, 2),
        "CPU seconds": round(seconds),
        "credit's share": round(sum(on_credit) / seconds, 3),
        "history's share": round(sum(on_history) / seconds, 3),
        "remembers": remembered or "nothing",
    }


def without_idle_history(out, job):
    """The default's figures for a job with `history=false`, if the default remembered nothing.

    The two runs are then the same, bit for bit.
    """
    if job["variant"] != "history=false" or not out.exists():
        return None
    rows = pd.read_csv(out)
    twin = job | {"variant": "default", "remembers": "nothing"}
    found = rows[(rows[list(twin)] == pd.Series(twin)).all(axis=1)]
    if found.empty:
        return None
    times = dict.fromkeys(["CPU seconds", "credit's share", "history's share"], np.nan)
    return found.iloc[0].drop(list(job)).to_dict() | times


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--further", action="store_true", help="the tasks that were kept back")
    options = parser.parse_args()
    tasks = FURTHER_TASKS if options.further else TASKS
    names = filter(re.compile(options.only).search, tasks)
    jobs = [
        {"task": name, "steps": options.steps or STEPS, "variant": variant, "seed": seed}
        for seed, name, variant in itertools.product(options.seeds, names, options.variants)
        if variant == "default" or tasks[name].has_rivals
    ]

    def of_a_job(job):
        task = tasks[job["task"]]
        known = without_idle_history(options.out, job)
        row = known or measure(task, VARIANTS[job["variant"]], job["steps"], job["seed"])
        return row | {"random": task.random, "best": task.best}

    add_rows(options.out, jobs, of_a_job)


if __name__ == "__main__":
    main()

"""The manual's tables and figures, from the files in experiments/results."""

import csv
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from textwrap import TextWrapper

import numpy as np
from pandas import DataFrame

from ecmem.diagnostics.statistics import Statistic, interquartile_mean
from ecmem.grids.jobs import Plan
from ecmem.grids.plan import read_plan
from ecmem.grids.scoring import tabulate
from ecmem.grids.table import Table
from ecmem.runs.results import read_results
from experiments.history import tables as history_tables
from experiments.logs import tables as log_tables

EXPERIMENTS = Path(__file__).resolve().parents[1] / "experiments"


def table(rows) -> str:
    header, *body = [
        "| " + " | ".join(str(x).replace("|", r"\|") for x in row) + " |" for row in rows
    ]
    return "\n".join([header, "|" + "---|" * len(rows[0]), *body])


def rows_in(name: str) -> list[dict[str, str]]:
    with (EXPERIMENTS / f"results/{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def measured(name: str) -> str:
    rows = rows_in(name)
    return table([rows[0].keys(), *(row.values() for row in rows)])


@cache
def plan_of(name: str) -> Plan:
    return read_plan(EXPERIMENTS / f"{name}.yaml", EXPERIMENTS / "results" / name)


def experiment(argument: str) -> str:
    """With "groups" after the name, its aggregates too."""
    name, *groups = argument.split()
    plan = plan_of(name)
    rows = Table(x for x in tabulate(plan) if groups or "(normalised)" not in x.task).cells()
    parts = [table([row if groups else row[:4] + row[5:] for row in rows])] if rows[1:] else []
    if (done := len(plan.finished())) < len(plan.jobs):
        parts.append(f"It is not complete: {done} of its {len(plan.jobs)} runs have been made.")
    return "\n\n".join(parts)


def curves_by_task(name: str, steps: float = np.inf) -> dict[tuple[str, str], list[np.ndarray]]:
    """By group and agent: each task's normalised returns so far, as [seed, evaluation]."""
    runs = defaultdict(lambda: defaultdict(list))
    for job, result in plan_of(name).finished():
        low, high = job.task.score_range
        returns = result.curve["eval_return"][result.curve["step"] <= steps]
        runs[job.task.group, job.settings["label"]][job.task].append((returns - low) / (high - low))
    return {key: [np.array(x) for x in tasks.values()] for key, tasks in runs.items()}


def under_delay() -> dict[tuple[str, str], list[np.ndarray]]:
    """The grid `delay`, and the default's runs up to the same step."""
    ours, steps = ("delayed", "em-td3"), plan_of("delay").jobs[0].settings["steps"]
    return {ours: curves_by_task("default", steps)[ours]} | curves_by_task("delay")


def last_score(tasks: list[np.ndarray]) -> Statistic:
    return interquartile_mean([runs[:, -1] for runs in tasks])


@cache
def last_returns(name: str) -> dict[str, dict[str, Statistic]]:
    """By task and agent. They are read without a plan, which would need the tasks' packages."""
    finals = defaultdict(lambda: defaultdict(list))
    for result in read_results(EXPERIMENTS / "results" / name).values():
        finals[result.task][result.settings["label"]].append(result.curve["eval_return"][-1])
    return {
        task: {agent: interquartile_mean([np.array(x)]) for agent, x in agents.items()}
        for task, agents in finals.items()
    }


def returns(name: str) -> str:
    def cell(score: Statistic) -> str:
        return "{:.0f} [{:.0f}, {:.0f}]".format(*score) if abs(score.value) > 10 else shown(score)

    agents = list(next(iter(last_returns(name).values())))
    rows = [(task, *(cell(row[x]) for x in agents)) for task, row in last_returns(name).items()]
    return table([("IQM [95% interval]", *agents), *rows])


def shown(estimate: Statistic) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(*estimate)


def findings(name: str) -> str:
    def cells(tasks: list[np.ndarray]) -> tuple[str, ...]:
        over_the_curve = interquartile_mean([runs.mean(axis=1) for runs in tasks])
        worst = min(runs[:, -1].min() / np.median(runs[:, -1]) for runs in tasks)
        return shown(last_score(tasks)), shown(over_the_curve), f"{worst:.2f}"

    found = under_delay() if name == "delay" else curves_by_task(name)
    header = "rewards", "agent", "last score", "mean over the curve", "worst run / task's median"
    return table([header, *((*key, *cells(tasks)) for key, tasks in found.items())])


def logs(name: str) -> str:
    """The table of that name in experiments/logs/tables.py."""
    return of_a_frame(getattr(log_tables, name)())


def history(name: str) -> str:
    """The table of that name in experiments/history/tables.py."""
    return of_a_frame(getattr(history_tables, name)())


def simulator_returns() -> dict[str, dict[str, list[float]]]:
    """By public simulator and learner, each seed's return."""
    found = defaultdict(lambda: defaultdict(list))
    for row in rows_in("actions/simulators"):
        task = re.split("[:/]", row["task"])[-1]
        found[task][row["learner"]].append(float(row["return"]))
    return found


def simulators(_: str) -> str:
    """Each learner's mean return, with its least and its greatest."""
    found = simulator_returns()

    def cell(seeds: list[float]) -> str:
        if len(set(seeds)) < 2:
            return f"{seeds[0]:,.0f}" if seeds else ""
        return f"{np.mean(seeds):,.0f} ({min(seeds):,.0f} to {max(seeds):,.0f})"

    learners = "default", "plain", "ppo", "sac", "heuristic"
    rows = [(task, *(cell(each[x]) for x in learners)) for task, each in found.items()]
    return table([("task", *learners), *rows])


def seeds(name: str) -> str:
    """Each run's return at every 100,000 steps."""
    runs = sorted(read_results(EXPERIMENTS / "results" / name).items())
    rows = []
    for _, result in runs:
        is_shown = result.curve["step"] % 100_000 == 0
        steps = [f"{step:,.0f}" for step in result.curve["step"][is_shown]]
        scores = [f"{score:.0f}" for score in result.curve["eval_return"][is_shown]]
        rows.append((result.settings["env"], result.settings["seed"], *scores))
    return table([("task", "seed", *steps), *rows])


def of_a_frame(frame: DataFrame) -> str:
    frame = frame.reset_index()
    return table([list(frame.columns), *frame.to_numpy().tolist()])


@cache
def race_times(name: str) -> dict[str, dict[str, float]]:
    """By task and method, the median seconds. A run that is out of time counts as endless."""
    found = defaultdict(lambda: defaultdict(list))
    for row in rows_in(name):
        seconds = float(row["seconds"]) if row["reached"] == "True" else np.inf
        found[row["task"]][row["method"]].append(seconds)
    return {task: {k: np.median(x) for k, x in each.items()} for task, each in found.items()}


def race(name: str) -> str:
    times = race_times(name)
    rows = [
        (task, *(f"{x:.1f}" if x < np.inf else "out of time" for x in each.values()))
        for task, each in times.items()
    ]
    return table([("median seconds", *next(iter(times.values()))), *rows])


def headlines(_: str) -> str:
    """The README's figures."""
    delayed = {agent: last_score(x).value for (_, agent), x in under_delay().items()}
    longer = {key: last_score(x).value for key, x in curves_by_task("default").items()}
    remembering = history_tables.popgym()["default"].astype(float)
    acic = log_tables.acic()[["mean", "seconds"]].astype(float)
    over_sbx = {
        (row["work"], row["case"]): float(row["times SBX"]) for row in rows_in("speed_defaults")
    }
    ours, *peers = race_times("speed_time_to_return")["HalfCheetah"].values()
    calls = [row for row in rows_in("speed_replay") if "update" not in row["call"]]
    buffers = [float(row["times as fast"]) for row in calls]
    tasks = simulator_returns().values()
    over_peers = sum(np.mean(x["default"]) > max(x["ppo"] + x["sac"]) for x in tasks)
    over_rules = sum(np.mean(x["default"]) > max(x["heuristic"]) for x in tasks)
    lines = [
        f"Of {len(tasks)} public inventory and packing simulators, which helped to shape its "
        f"defaults, it is ahead of Stable-Baselines3's PPO and SAC on **{over_peers}** after "
        f"50,000 steps, and of a tuned heuristic on {over_rules}.",
        f"On four of POPGym's memory tasks its median return is **{remembering.min():.2f}** of 1 "
        "after 30,000 steps, with no recurrent network.",
        "From ten public logs of ACIC 2016 it gets "
        f"**{acic['mean']['ecmem']:.0%}** of the possible gain in {acic.seconds['ecmem']:.0f} "
        f"seconds, or {acic['mean']['ecmem, extrapolate']:.0%} if it may treat where the log never "
        f"did. EconML's causal forest, which does so, gets {acic['mean']['EconML']:.0%} in "
        f"{acic.seconds['EconML']:.0f}.",
        f"On three MuJoCo tasks, after 100,000 steps, `em-td3` scores "
        f"**{longer['dense', 'em-td3']:.2f}**, and `td3` {longer['dense', 'td3']:.2f}. Paid only "
        f"at an episode's end, it scores {longer['at the end', 'em-td3']:.2f}. 1 is TD3's "
        "published return after 1,000,000 steps.",
        f"With their rewards delayed by 20 steps, it scores **{delayed['em-td3']:.2f}** after "
        f"40,000 steps, and `td3` {delayed['td3']:.2f}. Sweeping an even spread of each payment "
        f"scores {delayed['even spread']:.2f}.",
        f"It takes HalfCheetah to a return of 2,000 in {ours:.0f} seconds on two cores. The "
        f"quickest peer that we could set up takes {min(peers):.0f}.",
        f"`em-td3` takes {over_sbx['128 wide', 'em-td3']:.1f} times as many steps a second as "
        f"SBX's TD3, and {over_sbx['256 wide', 'em-td3']:.1f} times on layers of 256. With an "
        f"update after every step it takes {over_sbx['every step', 'em-td3']:.1f} times as many, "
        f"and `em-dqn` {over_sbx['discrete', 'em-dqn']:.1f} times as many as SBX's DQN.",
        f"The buffers add and sample {min(buffers):.1f} to {max(buffers):.1f} times as fast as "
        "cpprb's.",
    ]
    bullet = TextWrapper(110, "- ", "  ", break_on_hyphens=False)
    return "\n".join(bullet.fill(line) for line in lines)

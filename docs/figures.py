"""The manual's tables and figures, from the files in experiments/results."""

import csv
from collections import defaultdict
from functools import cache
from pathlib import Path
from textwrap import fill

import numpy as np

from ecmem.diagnostics.statistics import Estimate, interquartile_mean
from ecmem.grids.plan import Plan, read_plan
from ecmem.grids.table import Table, tabulate
from ecmem.runs.results import read_results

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


def normalised_scores(name: str) -> dict:
    """By agent: the IQM of the last returns, and of their means over the curve."""
    plan, runs = plan_of(name), defaultdict(lambda: defaultdict(list))
    for job, result in plan.finished():
        low, high = job.task.score_range
        scaled = (result.curve["eval_return"] - low) / (high - low)
        runs[job.settings["label"]][job.task].append((scaled[-1], scaled.mean()))
    return {
        key: [interquartile_mean([np.array(x)[:, i] for x in tasks.values()]) for i in (0, 1)]
        for key, tasks in runs.items()
    }


@cache
def late_scores() -> dict[str, dict[str, Estimate]]:
    """By task and agent. They are read without a plan, which would need the tasks' packages."""
    finals = defaultdict(lambda: defaultdict(list))
    for result in read_results(EXPERIMENTS / "results/late").values():
        finals[result.task][result.settings["label"]].append(result.curve["eval_return"][-1])
    return {
        task: {agent: interquartile_mean([np.array(x)]) for agent, x in agents.items()}
        for task, agents in finals.items()
    }


def late(_: str) -> str:
    def cell(score: Estimate) -> str:
        return "{:.0f} [{:.0f}, {:.0f}]".format(*score) if abs(score.value) > 10 else shown(score)

    agents = list(next(iter(late_scores().values())))
    rows = [(task, *(cell(row[x]) for x in agents)) for task, row in late_scores().items()]
    return table([("IQM [95% interval]", *agents), *rows])


def shown(estimate: Estimate) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(*estimate)


def findings(_: str) -> str:
    rows = [(agent, *map(shown, both)) for agent, both in normalised_scores("default").items()]
    return table([("agent", "at the end", "mean over the curve"), *rows])


@cache
def log_scores() -> dict[str, dict[str, list[float]]]:
    """By task, each seed's figure of each kind."""
    found = defaultdict(lambda: defaultdict(list))
    for row in rows_in("logs"):
        own, true = found[row["task"]], float(row["return"])
        own["the log"] += [float(row["logged"])] * (row["method"] == "default")
        own[row["method"]].append(true)
        if np.isfinite(guess := float(row["estimate"] or "nan")):
            own[f"error of {row['method']}"].append(abs(guess - true))
    return found


def logs(_: str) -> str:
    def cell(values: list[float]) -> str:
        digits = 1 if max(values, default=0) > 2 else 3
        figures = values and [f"{f(values):.{digits}f}" for f in (np.mean, min, max)]
        return "{} ({} to {})".format(*figures) if figures else "not run"

    titles = {
        "the log": "the log's own policy",
        "default": "ecmem's default",
        "without credit": "the same without credit",
        "cloning": "`bc`",
        "brac": "`brac`, with credit",
        "CQL": "d3rlpy's discrete CQL",
        "error of default": "error of `estimate`",
        "error of CQL": "error of d3rlpy's FQE",
    }
    rows = [
        (title, *(cell(x[key]) for x in log_scores().values())) for key, title in titles.items()
    ]
    return table([("mean (range)", *log_scores()), *rows])


@cache
def race_times() -> dict[str, dict[str, float]]:
    """By task and method, the median seconds. A run that is out of time counts as endless."""
    found = defaultdict(lambda: defaultdict(list))
    for row in rows_in("speed_time_to_return"):
        seconds = float(row["seconds"]) if row["reached"] == "True" else np.inf
        found[row["task"]][row["method"]].append(seconds)
    return {task: {k: np.median(x) for k, x in each.items()} for task, each in found.items()}


def race(_: str) -> str:
    rows = [
        (task, *(f"{x:.0f}" if x < np.inf else "out of time" for x in each.values()))
        for task, each in race_times().items()
    ]
    return table([("median seconds", *next(iter(race_times().values()))), *rows])


def headlines(_: str) -> str:
    """The README's figures."""
    delayed = {agent: both[0].value for agent, both in normalised_scores("default").items()}
    funnel = {agent: score.value for agent, score in late_scores()["Purchase funnel"].items()}
    logged = {name: np.mean(x) for name, x in log_scores()["Purchase funnel"].items() if x}
    speeds = {
        (row["case"], row["width"]): float(row["steps_per_second"])
        for row in rows_in("speed_learners")
        if row["train_every"] == "50"
    }
    sb3, sbx, wide = (
        f"{speeds['td3', width] / speeds[peer, width]:.1f}"
        for peer, width in (("Stable-Baselines3", "128"), ("SBX", "128"), ("SBX", "256"))
    )
    ours, *peers = race_times()["HalfCheetah"].values()
    calls = [row for row in rows_in("speed_replay") if "update" not in row["call"]]
    buffers = [float(row["times as fast"]) for row in calls]
    lines = [
        f"On a purchase funnel it earns **{funnel['default']:.2f}** a customer. The same DQN with "
        f"one-step targets earns {funnel['plain']:.2f}, and with its best n-step returns "
        f"{funnel['n-step']:.2f}.",
        f"From a log of that funnel, which earned {logged['the log']:.2f}, it learns a policy that "
        f"earns **{logged['default']:.2f}**. d3rlpy's discrete CQL earns {logged['CQL']:.2f}.",
        f"On three MuJoCo tasks with rewards delayed by 20 steps, `em-td3` scores "
        f"**{delayed['em-td3']:.2f}** after 40,000 steps, and `td3` {delayed['td3']:.2f}. 1 is "
        "TD3's published return with dense rewards, after 1,000,000.",
        f"It takes HalfCheetah to a return of 2,000 in {ours:.0f} seconds on one core. The "
        f"quickest peer that we could set up takes {min(peers):.0f}.",
        f"On the same work and two cores, TD3 runs {sb3} times as fast as in Stable-Baselines3, "
        f"and {sbx} times as fast as in SBX ({wide} on layers of 256). With an update after every "
        "step, SBX is faster.",
        f"The buffers add and sample {min(buffers):.1f} to {max(buffers):.1f} times as fast as "
        "cpprb's.",
    ]
    return "\n".join(fill(x, 110, initial_indent="- ", subsequent_indent="  ") for x in lines)

"""The manual's tables and figures, from the files in experiments/results."""

import csv
from bisect import insort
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


def normalised_scores(name: str, step: int, seeds: int = 99) -> dict:
    """By group and agent: the IQM of the returns at that step, and of their means until then."""
    plan, runs = plan_of(name), defaultdict(lambda: defaultdict(list))
    for job, result in plan.finished():
        if job.settings["seed"] < seeds:
            low, high = job.task.score_range
            returns = result.curve["eval_return"][result.curve["step"] <= step]
            scaled = (returns - low) / (high - low)
            runs[job.task.group, job.settings["label"]][job.task].append(
                (scaled[-1], scaled.mean())
            )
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
    rows = [("rewards", "agent", "at 100,000 steps", "mean over the curve")]
    found = normalised_scores("default", 100_000)
    for group in ("dense", "delayed", "at the end"):
        rows += [(*key, *map(shown, both)) for key, both in found.items() if key[0] == group]
    return table(rows)


def ablation(_: str) -> str:
    whole, parts = (normalised_scores(name, 40_000, seeds=3) for name in ("default", "ablation"))
    rows = [("rewards", "agent", "at 40,000 steps", "mean over the curve")]
    for group in ("delayed", "at the end"):
        rows.append((group, "sweeps and credit (`em-td3`)", *map(shown, whole[group, "em-td3"])))
        rows += [(*key, *map(shown, both)) for key, both in parts.items() if key[0] == group]
    return table(rows)


def races() -> dict[str, dict[str, list[float]]]:
    """By task and method, each run's seconds, in order. One that ran out of time has infinity."""
    found = defaultdict(lambda: defaultdict(list))
    for row in rows_in("speed_time_to_return"):
        seconds = float(row["seconds"]) if row["reached"] == "True" else np.inf
        insort(found[row["task"]][row["method"]], seconds)
    return found


def time_to_return(_: str) -> str:
    def cell(seconds: list[float]) -> str:
        each = ["–" if x == np.inf else f"{x:.0f}" for x in seconds]
        return f"**{each[1]}** ({', '.join(each)})" if seconds[1] < np.inf else "not in time"

    tasks = races()
    methods = next(iter(tasks.values()))
    rows = [(method, *(cell(task[method]) for task in tasks.values())) for method in methods]
    return table([("seconds: median (each run)", *tasks), *rows])


def headlines(_: str) -> str:
    """The README's figures."""
    now = normalised_scores("default", 100_000)
    funnel = {agent: score.value for agent, score in late_scores()["Purchase funnel"].items()}
    dense, plain = now["dense", "em-td3"], now["dense", "td3"]
    speeds = {
        row["case"]: float(row["steps_per_second"])
        for row in rows_in("speed_learners")
        if row["train_every"] == "50"
    }
    over = {peer: f"{speeds['td3'] / speeds[peer]:.1f}" for peer in ("Stable-Baselines3", "SBX")}
    race = {method: seconds[1] for method, seconds in races()["Pendulum"].items()}
    ours = race.pop("ecmem")
    calls = [row for row in rows_in("speed_replay") if "update" not in row["call"]]
    buffers = [float(row["times as fast"]) for row in calls]
    delayed, last = (now[group, "em-td3"][0].value for group in ("delayed", "at the end"))
    lines = [
        f"On a purchase funnel it earns **{funnel['default']:.2f}** a customer. The same DQN with "
        f"one-step targets earns {funnel['plain']:.2f}, and with 10-step returns "
        f"{funnel['10-step']:.2f}.",
        f"On three MuJoCo tasks `em-td3` scores **{delayed:.2f}** with rewards delayed by 20 "
        f"steps, and **{last:.2f}** with one payment an episode. 1 is TD3's published return "
        "with dense rewards, after ten times the steps.",
        f"With dense rewards it scores **{dense[0].value:.2f}**, against {plain[0].value:.2f} for "
        "the same agent with one-step targets. Its area under the curve is "
        f"{dense[1].value / plain[1].value:.2f} times as large.",
        f"It solves Pendulum in **{ours:.0f} seconds** on one slow core. The quickest of "
        f"Stable-Baselines3's SAC and SBX's SAC, DroQ and CrossQ takes {min(race.values()):.0f}.",
        f"On the same work, TD3 runs {over['Stable-Baselines3']} times as fast as in "
        f"Stable-Baselines3, and {over['SBX']} times as fast as in SBX. With an update after every "
        "step, SBX is faster.",
        f"The buffers add and sample {min(buffers):.1f} to {max(buffers):.1f} times as fast as "
        "cpprb's.",
    ]
    return "\n".join(fill(x, 110, initial_indent="- ", subsequent_indent="  ") for x in lines)

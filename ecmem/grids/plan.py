"""From an experiment file to the runs that it asks for. docs/experiments.md describes the file."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium import spaces

from ecmem import migrations
from ecmem.core.errors import InputError, InputWarning, hint, warn
from ecmem.core.files import read_text
from ecmem.core.imports import as_named
from ecmem.core.settings import UNSAVED, Settings, setting
from ecmem.grids.jobs import Job, Plan, Task
from ecmem.grids.variants import (
    MAX_NAME,
    Choices,
    choices_in,
    combinations,
    count_of,
    variant_name,
)
from ecmem.runs.config import LIMITS, resolve_config, run_section, task_name
from ecmem.runs.folder import RunFolder, read_config
from ecmem.runs.results import CURVES, RUNS, Result, read_results
from ecmem.runs.run import recipe_for

Entry = dict[str, Any]  # a task or an agent as the file lists it

# What an earlier run in the folder may have had otherwise, and still count.
_FREE_TO_DIFFER = (
    *LIMITS,
    "threads",
    "device",
    "checkpoint_every",
    "address",
    "snapshots",
    "git_diff",
    "format_version",
)
_MAX_RUNS = 100_000


@dataclass(frozen=True)
class Grid(Settings):
    """The keys of an experiment's file that are no settings of its runs, but for `vary`."""

    tasks: list[Any] = setting([], "Environment ids, or mappings with `env`.")
    agents: list[Any] = setting([], "Agent names, or mappings with `agent`.")
    seeds: tuple[int, ...] = setting((0, 1, 2), "The seeds of each agent on each task.", least=0)
    baseline: str | None = setting(None, "The label that others are compared with.")
    metric: str = setting("eval_return", "The column of progress.csv that scores a run.")
    summary: str = setting(
        "final",
        "Its last value, its best, or its mean over training.",
        choices=("final", "best", "auc"),
    )

    def __post_init__(self) -> None:
        is_one_number = isinstance(self.seeds, int | float) or str(self.seeds).isdigit()
        super().__post_init__()
        if is_one_number and self.seeds[0] > 0:
            warn(
                f"seeds: {self.seeds[0]} is one run with that seed; for several, list them, "
                "as in [0, 1, 2]",
                InputWarning,
            )


class _ListedTask(NamedTuple):
    task: Task
    settings: dict[str, Any]
    action_space: spaces.Space


class _ListedAgent(NamedTuple):
    settings: dict[str, Any]
    choices: Choices
    seeds: tuple[int, ...]
    tasks: list[Any]  # the names of the tasks or groups that it runs on; empty for all


def read_plan(grid: Path | Mapping[str, Any], out: Path, **changes: object) -> Plan:
    """The plan in an experiment's file or dict, with `changes` to its top-level keys.

    Every setting, environment and earlier run in `out` is checked here, before any run begins.
    """
    contents = read_config(grid) if isinstance(grid, Path) else migrations.given_config(grid)
    try:
        plan = _plan(contents | changes, out)
    except InputError as error:
        message = str(error)
        given_a_list = re.match(r"(\w+) must be .*, not \[", message)
        if given_a_list and given_a_list[1] not in (*Grid.names(), *Task.names(), "vary"):
            message += "; to try each of several values, list them under vary"
        raise InputError(f"{grid}: {message}" if isinstance(grid, Path) else message) from None
    _require_own_tables(out)
    stored = read_results(out)
    for job in plan.jobs:
        _require_no_clash(job, stored.get(job.name), out)
    return plan


def _plan(contents: dict[str, Any], out: Path) -> Plan:
    grid = Grid.pick(contents)
    shared = _without(contents, [*Grid.names(), "vary"])
    for name in ("tasks", "agents", "seeds"):
        if not getattr(grid, name):
            raise InputError(f"an experiment needs a list of {name}")
    shared_choices = choices_in(contents)
    agents = [_agent(_entry(each, "agent"), grid.seeds, shared_choices) for each in grid.agents]
    task_entries = [_entry(each, "env") for each in grid.tasks]

    runs_per_task = sum(count_of(agent.choices) * len(agent.seeds) for agent in agents)
    task_count = sum(count_of(choices_in(entry)) for entry in task_entries)
    if task_count * runs_per_task > _MAX_RUNS:
        raise InputError(f"it asks for more than the limit of {_MAX_RUNS:,} runs")
    tasks = [task for entry in task_entries for task in _tasks(entry, shared, shared_choices)]

    jobs = _jobs(agents, tasks, shared, out)
    _require_own_folders(jobs)
    labels = [job.label for job in jobs]
    if grid.baseline not in (None, *labels):
        raise InputError(f"unknown baseline {grid.baseline!r}; {hint(grid.baseline, set(labels))}")
    return Plan(jobs, grid.baseline or labels[0], out, grid.metric, grid.summary)


def _entry(listed: object, key: str) -> Entry:
    """An item of `tasks` or `agents` as a mapping, in which `key` names what it is."""
    if isinstance(listed, str) or callable(listed):
        listed = {key: listed}
    if not isinstance(listed, dict) or key not in listed:
        raise InputError(f"expected a name, or a mapping with {key!r}, not {listed!r:.80}")
    return {**listed, key: as_named(listed[key])}


def _agent(entry: Entry, seeds: tuple[int, ...], shared_choices: Choices) -> _ListedAgent:
    """An agent varies what the file does, but for the settings that it gives itself."""
    own = Grid.pick({"seeds": seeds, **entry})
    return _ListedAgent(
        settings=_without(entry, ["tasks", "seeds", "vary"]),
        choices=_without(shared_choices, entry) | choices_in(entry),
        seeds=own.seeds,
        tasks=own.tasks,
    )


def _tasks(entry: Entry, shared: dict[str, Any], shared_choices: Choices) -> list[_ListedTask]:
    """A task for each combination of what the entry varies. Each one's environment is tried."""
    choices = choices_in(entry)
    clashing = [name for name in shared_choices if name in entry or name in choices]
    if clashing:
        raise InputError(
            f"{clashing[0]} is in the file's vary, and the task {entry['env']} has its own; "
            "put vary in each task that needs it"
        )
    tasks = []
    for values in combinations(choices):
        settings = _without(entry, [*Task.names(), "vary"]) | values
        config = run_section(shared | settings)
        with closing(recipe_for(None, config)) as recipe:
            action_space = recipe.make().action_space
        task = Task.pick({"name": task_name(str(config.env), config.reward_delay), **entry})
        in_the_name = [] if "name" in entry else ["reward_delay"]
        task = replace(task, name=variant_name(task.name, values, implied=in_the_name))
        tasks.append(_ListedTask(task, settings, action_space))
    return tasks


def _jobs(
    agents: list[_ListedAgent], tasks: list[_ListedTask], shared: dict[str, Any], out: Path
) -> list[Job]:
    """Every job, with each agent's first seed before any agent's second."""
    rounds: dict[int, list[Job]] = defaultdict(list)
    for agent in agents:
        for values, task in product(combinations(agent.choices), _chosen(tasks, agent.tasks)):
            job = _job(task, shared | task.settings | agent.settings, values, out)
            for index, seed in enumerate(agent.seeds):
                rounds[index].append(job.with_seed(seed))
    return [job for jobs in rounds.values() for job in jobs]


def _chosen(tasks: list[_ListedTask], listed: list[Any]) -> list[_ListedTask]:
    """The tasks whose name or group is `listed`, or all if none is."""
    if not listed:
        return tasks
    names = [str(name) for name in listed]
    known = {each.task.name for each in tasks} | {each.task.group for each in tasks}
    unknown = [name for name in names if name not in known]
    if unknown:
        raise InputError(f"there is no task or group {unknown[0]!r}; {hint(unknown[0], known)}")
    return [each for each in tasks if each.task.name in names or each.task.group in names]


def _job(listed: _ListedTask, fixed: dict[str, Any], varied: dict[str, Any], out: Path) -> Job:
    """The job with those settings, for seed 0. Its label shows the `varied` ones."""
    settings = fixed | varied
    if "seed" in settings:
        raise InputError("an experiment takes a list of seeds, and no seed")
    section = run_section({"label": settings["agent"], **settings})
    if varied:
        section = replace(section, label=variant_name(str(section.label), varied))
    if not section.eval_episodes:
        raise InputError("eval_episodes must be at least 1, since runs are scored by evaluation")

    config = resolve_config(section, settings, listed.action_space)
    saved = config.as_saved()
    if "threads" in saved and "threads" not in settings:
        saved["threads"] = 1  # each run has a core
    unsaved = [name for name, value in saved.items() if UNSAVED in repr(value)]
    if unsaved:
        raise InputError(f"{unsaved[0]} must be importable as module:name, for the runs' processes")
    label = str(section.label)
    folder = out / _slug(listed.task.name) / _slug(label) / f"seed-{section.seed}"
    return Job(
        task=listed.task,
        settings=saved,
        folder=RunFolder(folder),
        label=label,
        seed=section.seed,
        data=config.run.data,
        workers=config.run.workers or 0,
        device=saved.get("device", "auto"),
        threads=saved.get("threads"),
    )


def _require_own_folders(jobs: list[Job]) -> None:
    taken = set()
    for job in jobs:
        folder = str(job.folder.path).casefold()  # as some file systems compare them
        if folder in taken:
            raise InputError(
                f"two runs would share {job.folder.path}; give each task its own name, "
                "each agent its own label, and list each seed once"
            )
        taken.add(folder)


def _require_own_tables(out: Path) -> None:
    """Refuse a folder in which someone else's file has the name of one of our tables."""
    for name, column in ((RUNS, "run"), (CURVES, "run"), ("table.csv", "task")):
        file = out / name
        if file.is_file() and column not in read_text(file)[:2000].lower():
            raise InputError(f"{file} is not an experiment's; choose another folder")


def _require_no_clash(job: Job, stored: Result | None, out: Path) -> None:
    """Refuse a job whose folder, or whose `stored` row of runs.csv, is of another run."""
    if job.folder.config.exists():
        _require_same_settings(job, job.folder.read_config())
    elif stored:
        _require_same_settings(job, stored.settings)
        if not job.outcome(stored) and not _goes_as_far(job, stored):
            raise InputError(
                f"{out / RUNS} holds {job.name} with other limits, and running it again would "
                "replace that result; choose another label or folder"
            )


def _goes_as_far(job: Job, result: Result) -> bool:
    """Whether the job, run anew, would make all of that result again."""
    for name, new in job.limits.items():
        old = result.settings.get(name)
        if new is not None and (old is None or new < old):
            return False
    return True


def _require_same_settings(job: Job, stored: dict[str, Any]) -> None:
    for name, value in _without(stored, _FREE_TO_DIFFER).items():
        wanted = job.settings.get(name)
        if name == "convolutions" and wanted and value:  # they differ in where channels are
            continue
        if wanted != value:
            raise InputError(
                f"{job.folder.path} was run with {name}={value}, and not {wanted}; "
                "choose another label or folder"
            )


def _without(mapping: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}


def _slug(name: str) -> str:
    """A name that any file system takes for a folder."""
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:MAX_NAME] or "_"

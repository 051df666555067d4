"""From an experiment file to the runs that it asks for. docs/experiments.md describes the file."""

import re
import warnings
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from ecmem.agents.table import check_settings, resolve
from ecmem.errors import InputError, InputWarning, hint
from ecmem.parts.naming import as_named
from ecmem.settings import UNSAVED, Settings, setting
from ecmem.structured_text import as_typed
from ecmem.training.config import LIMITS, RunConfig, as_saved, task_name, with_preprocessing
from ecmem.training.folder import RunFolder, read_config
from ecmem.training.results import Result, read_results, result_in, write_results
from ecmem.training.run import recipe_for

_FREE_TO_DIFFER = (
    *LIMITS,
    "threads",
    "device",
    "checkpoint_every",
    "address",
    "channels_first",
    "snapshots",
)
_MOST_RUNS = 100_000


@dataclass(frozen=True)
class Grid(Settings):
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
        lone = isinstance(self.seeds, int | float) or str(self.seeds).isdigit()
        super().__post_init__()
        if lone and self.seeds[0] > 0:
            warnings.warn(
                f"seeds: {self.seeds[0]} is one run with that seed; for several, list them, "
                "as in [0, 1, 2]",
                InputWarning,
                stacklevel=1,
            )


@dataclass(frozen=True)
class Task(Settings):
    name: str = setting("", "Its name in the table.")
    group: str = setting("all tasks", "Tasks of one group are aggregated.")
    score_range: tuple[float, ...] = setting((), "The returns that count as 0 and 1 there.")
    solved: float | None = setting(None, "The return at which it counts as solved.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score_range and (len(self.score_range) != 2 or len(set(self.score_range)) != 2):
            raise InputError(f"score_range must be two different returns, not {self.score_range}")


class Job(NamedTuple):
    task: Task
    settings: dict[str, Any]  # as config.json will hold them
    folder: RunFolder
    actions: Any = None  # the task's action space

    @property
    def name(self) -> str:
        """Its folder, below the experiment's."""
        return "/".join(self.folder.path.parts[-3:])

    @property
    def limits(self) -> dict[str, Any]:
        return {name: self.settings[name] for name in LIMITS}


class Plan(NamedTuple):
    jobs: list[Job]  # seed by seed, so that a grid that is stopped early is still balanced
    baseline: str
    out: Path
    metric: str
    summary: str

    def stored(self) -> dict[str, Result]:
        """All results in the folder. A run's own folder, where it is kept, is the newer word."""
        own = {job.name: found for job in self.jobs if (found := result_in(job.folder))}
        return read_results(self.out) | own

    def finished(self) -> list[tuple[Job, Result]]:
        """The jobs that have run to their limits, with their results."""
        stored = self.stored()
        pairs = [(job, stored[job.name]) for job in self.jobs if job.name in stored]
        return [(job, x) for job, x in pairs if job.limits.items() <= x.settings.items()]

    def gather(self) -> None:
        """Bring the tables of results up to date with the runs' folders."""
        stored = self.stored()
        named = {
            job.name: stored[job.name]._replace(
                task=job.task.name, score_range=job.task.score_range
            )
            for job in self.jobs
            if job.name in stored
        }
        if stored:
            write_results(self.out, named | {k: v for k, v in stored.items() if k not in named})


def read_plan(grid: Path | Mapping[str, Any], out: Path, **changes: Any) -> Plan:
    """Every setting, environment and earlier run is checked before any run begins."""
    contents = read_config(grid) if isinstance(grid, Path) else dict(grid)
    try:
        plan = _plan(contents | changes, out)
    except InputError as error:
        raise InputError(f"{grid}: {error}" if isinstance(grid, Path) else str(error)) from None
    stored = read_results(out)
    for job in plan.jobs:
        if job.folder.config.exists():
            _require_alike(job, job.folder.read_config())
        elif job.name in stored:
            _require_alike(job, stored[job.name].settings)
    return plan


def _plan(contents: dict[str, Any], out: Path) -> Plan:
    grid = Grid.pick(contents)
    shared = _without(contents, Grid.names())
    for name in ("tasks", "agents", "seeds"):
        if not getattr(grid, name):
            raise InputError(f"an experiment needs a list of {name}")
    if len(grid.tasks) * len(grid.agents) * len(grid.seeds) > _MOST_RUNS:
        raise InputError(f"it asks for more than the limit of {_MOST_RUNS:,} runs")
    tasks = [_task(_entry(entry, "env"), shared) for entry in grid.tasks]
    ranked: list[tuple[int, Job]] = []
    for entry in grid.agents:
        entry = _entry(entry, "agent")
        own = Grid.pick({"seeds": grid.seeds} | entry)
        for task, task_settings, actions in _chosen(tasks, own.tasks):
            settings = shared | task_settings | _without(entry, ("tasks", "seeds"))
            if "seed" in settings:
                raise InputError("an experiment takes a list of seeds, and no seed")
            ranked += [
                (n, _job(task, settings | {"seed": s}, actions, out))
                for n, s in enumerate(own.seeds)
            ]
    jobs = [job for _, job in sorted(ranked, key=lambda pair: pair[0])]

    taken = set()
    for job in jobs:
        if (key := str(job.folder.path).casefold()) in taken:
            raise InputError(
                f"two runs would share {job.folder.path}; give each task its own name, "
                "each agent its own label, and list each seed once"
            )
        taken.add(key)
    labels = [job.settings["label"] for job in jobs]
    if grid.baseline not in (None, *labels):
        raise InputError(f"unknown baseline {grid.baseline!r}; {hint(grid.baseline, set(labels))}")
    return Plan(jobs, grid.baseline or labels[0], out, grid.metric, grid.summary)


def _entry(entry: Any, key: str) -> dict[str, Any]:
    entry = {key: entry} if isinstance(entry, str) or callable(entry) else entry
    if not isinstance(entry, dict) or key not in entry:
        raise InputError(f"expected a name, or a mapping with {key!r}, not {entry!r:.80}")
    return entry | {key: as_named(entry[key])}


def _task(entry: dict[str, Any], shared: dict[str, Any]) -> tuple[Task, dict[str, Any], Any]:
    config = RunConfig.pick(with_preprocessing(shared | entry))
    with closing(recipe_for(None, config)) as recipe:
        actions = recipe.make().action_space
    task = Task.pick({"name": task_name(str(config.env), config.reward_delay)} | entry)
    return task, _without(entry, Task.names()), actions


def _chosen(tasks: list[Any], names: list[Any]) -> list[Any]:
    known = {name for task, *_ in tasks for name in (task.name, task.group)}
    for name in map(as_typed, names):
        if name not in known:
            raise InputError(f"there is no task or group {name!r}; {hint(name, known)}")
    wanted = set(map(as_typed, names)) or known
    return [entry for entry in tasks if {entry[0].name, entry[0].group} & wanted]


def _job(task: Task, settings: dict[str, Any], actions: Any, out: Path) -> Job:
    config = RunConfig.pick({"label": settings["agent"]} | with_preprocessing(settings))
    if not config.eval_episodes:
        raise InputError("eval_episodes must be at least 1, since runs are scored by evaluation")
    if config.workers is None:
        config = replace(
            config, workers=resolve(config.agent, settings, actions)[0].default_workers
        )
    folder = out / _slug(task.name) / _slug(str(config.label)) / f"seed-{config.seed}"
    resolved = _agent_settings(config.agent, settings, actions)
    saved = as_saved(config, resolved)
    for name in (name for name, value in saved.items() if UNSAVED in repr(value)):
        raise InputError(f"{name} must be importable as module:name, for the runs' processes")
    return Job(task, saved, RunFolder(folder), actions)


def _agent_settings(agent: str, settings: dict[str, Any], actions: Any) -> dict[str, Any]:
    kind, defaults = resolve(agent, settings, actions)
    check_settings(agent, kind, settings, tuple(RunConfig.names()))
    resolved: dict[str, Any] = {}
    for part in kind.setting_classes():
        resolved |= part.pick({"threads": 1} | defaults | settings).as_dict()
    return resolved


def _require_alike(job: Job, stored: dict[str, Any]) -> None:
    if stored.get("agent") == job.settings["agent"]:  # settings that are newer than the run
        then = _agent_settings(stored["agent"], stored, job.actions)
        stored = stored | _without(as_saved(RunConfig(), then), [*stored, *RunConfig.names()])
    for name, value in _without(stored, _FREE_TO_DIFFER).items():
        if (wanted := job.settings.get(name)) != value:
            raise InputError(
                f"{job.folder.path} was run with {name}={value}, and not {wanted}; "
                "choose another label or folder"
            )


def _without(mapping: Mapping[str, Any], names: Any) -> dict[str, Any]:
    return {name: value for name, value in mapping.items() if name not in names}


def _slug(name: str) -> str:
    return re.sub(r"[^\w.-]+", "-", name).strip("-.")[:100] or "_"

"""Finding the runs to draw: in memory, in folders, and in an experiment's tables."""

import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.core.files import PathLike, as_path
from ecmem.core.settings import UNSAVED
from ecmem.envs.making import EnvSpec, env_name
from ecmem.runs.config import task_name
from ecmem.runs.folder import RunFolder
from ecmem.runs.progress import columns_of, read_progress
from ecmem.runs.results import RUNS, read_results
from ecmem.runs.run import Run

Runs = Run | PathLike | Iterable[Run | PathLike]


class FoundRun(NamedTuple):
    """A run whose progress is not read yet."""

    where: object  # what a message calls it
    task: str
    config: dict[str, Any]  # as in config.json
    columns: list[str]  # the names of those in its progress.csv
    read: Callable[[list[str]], dict[str, ndarray]]  # gives the columns of those names
    score_range: tuple[float, ...] = ()
    source: Run | Path | None = None  # None: only an experiment's tables are left of it


def _as_list(runs: Runs) -> list[Run | PathLike]:
    if isinstance(runs, str | os.PathLike | Run):
        return [runs]
    return list(runs)


def find_all(runs: Runs) -> list[FoundRun]:
    """Each `Run`, and each run in or below the folders, once."""
    found: dict[object, FoundRun] = {}
    for entry in _as_list(runs):
        if isinstance(entry, Run):
            found[id(entry)] = _in_memory(entry)
        else:
            found.update(_below(as_path(entry)))
    if not found:
        raise InputError("there are no runs to draw; name run folders, or a folder of them")
    return list(found.values())


def _find_folders(path: Path, needed: bool) -> list[Path]:
    """The run folders in or below `path`. If they are `needed`, there must be one."""
    found = sorted(file.parent.resolve() for file in path.rglob("progress.csv"))
    if needed and not found:
        fault = "holds no progress.csv" if path.exists() else "does not exist"
        raise InputError(f"{path} {fault}; name run folders, or a folder of them")
    return found


def _in_memory(run: Run) -> FoundRun:
    names = list(dict.fromkeys(name for row in run.progress for name in row))
    table = {name: np.array([row.get(name, np.nan) for row in run.progress]) for name in names}
    task = _task(run.config.get("env") or _name_of(run.env_source), run.config)
    return FoundRun(run, task, run.config, columns=names, read=partial(_picked, table), source=run)


def _name_of(env: EnvSpec) -> str:
    """The name of an environment or of a factory that a config cannot stand for."""
    if env is None:
        return "environment"
    return getattr(env, "__name__", None) or env_name(env)


def _below(path: Path) -> dict[object, FoundRun]:
    """The runs below `path`, by folder. A folder that is there replaces its row in runs.csv."""
    found: dict[object, FoundRun] = {}
    tasks = {}  # an experiment's own name and score range for each of its tasks, by folder
    experiments = [file.parent.resolve() for file in path.rglob(RUNS)]
    for out in experiments:
        for name, result in read_results(out).items():
            place = out / name  # TASK/LABEL/seed-N
            tasks[place.parent.parent] = (result.task, result.score_range)
            found[place] = FoundRun(
                where=place,
                task=result.task,
                config=result.settings,
                columns=list(result.curve),
                read=partial(_picked, result.curve),
                score_range=result.score_range,
            )
    for folder in map(RunFolder, _find_folders(path, needed=not experiments)):
        config = folder.read_config()
        env = config.get("env") or folder.read_provenance().get("env", "environment")
        task, score_range = tasks.get(folder.path.parent.parent, (_task(env, config), ()))
        found[folder.path] = FoundRun(
            where=folder.progress,
            task=task,
            config=config,
            columns=columns_of(folder.progress),
            read=partial(read_progress, folder.progress),
            score_range=score_range,
            source=folder.path,
        )
    return found


def _picked(table: dict[str, ndarray], names: list[str]) -> dict[str, ndarray]:
    return {name: table[name] for name in names}


def _task(env: str, config: dict[str, Any]) -> str:
    """The name of a task: its environment, with its arguments and its reward delay; or its log."""
    if config.get("held_out") is not None:
        files = [Path(path).name for path in config["data"] if path != UNSAVED]
        return ", ".join(files) or "data alone"
    env_kwargs = config.get("env_kwargs") or {}
    arguments = [f"{key}={value}" for key, value in env_kwargs.items()]
    return task_name(" ".join([str(env), *arguments]), config.get("reward_delay", 0))

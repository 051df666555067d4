"""Starting, resuming and opening runs."""

import logging
import shutil
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ecmem.agents.table import default_agent, name_of
from ecmem.envs.making import env_name, name_to_store
from ecmem.errors import InputError
from ecmem.files import PathLike, as_path
from ecmem.formats import sealed
from ecmem.memory.loading import load_memory
from ecmem.runs import changes
from ecmem.runs.preparing import agent_for, loop_for, new_run, prepare
from ecmem.settings import UNSAVED
from ecmem.training import checkpoint
from ecmem.training.callbacks import Callbacks
from ecmem.training.collector import Collector
from ecmem.training.config import RunConfig, with_preprocessing
from ecmem.training.folder import RunFolder, read_config, write_json
from ecmem.training.loop import Watchers
from ecmem.training.provenance import provenance
from ecmem.training.run import Run, load_policy_state, recipe_for, require_spaces, spaces_of

Callback = Callable[[Run, dict[str, float]], Any]


def train(
    env: Any = None,
    agent: str | type | None = None,
    steps: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    *,
    config: PathLike | Mapping[str, Any] | None = None,
    callbacks: Any = (),
    on_episode: Callback | None = None,
    on_evaluation: Callback | None = None,
    progress: bool = True,
    render: bool = False,
    **settings: Any,
) -> Run:
    """Train an agent: by default `em-td3` or `em-dqn`, with seed 0, for 100,000 steps.

    Args:
        env: an id, an environment or a function that makes one, of Gymnasium or the old Gym.
        out: the run folder. Without it nothing is written.
        config: a YAML or JSON file, or a dict, of settings that the arguments override.
        callbacks: objects with some of `on_start(run)`, `on_step(run, step)`,
            `on_update(run, row)`, `on_episode(run, row)`, `on_evaluation(run, row)` and
            `on_end(run)`. One that returns True stops the run.
        on_episode, on_evaluation: those two, as plain functions.
        progress: whether to show a bar on standard error.
        render: whether to show the first environment live.
        settings: those of the run and of the agent; docs/settings.md lists them. `eval_env`
            may be whatever `env` may, and `init` a `Run` too.
    """
    given = {"agent": agent, "steps": steps, "seed": seed}
    settings |= {name: value for name, value in given.items() if value is not None}
    if config is not None:
        stored = config if isinstance(config, Mapping) else read_config(as_path(config))
        settings = dict(stored) | settings
    if "agent" in settings:
        settings["agent"] = name_of(settings["agent"])
    if env is not None:
        settings["env"] = name_to_store(env)
    elif not settings.get("env"):
        raise InputError("name an environment, such as Pendulum-v1")
    eval_env, init = _with_eval_env(settings), None
    if isinstance(settings.get("init"), Run):
        init = settings["init"]
        settings["init"] = str(init.folder or UNSAVED)
    run_config = RunConfig.pick(with_preprocessing(settings, env))
    watchers = Watchers(
        Callbacks(callbacks, {"on_episode": on_episode, "on_evaluation": on_evaluation}), progress
    )
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.require_free()

    with ExitStack() as stack:
        recipe = stack.enter_context(closing(recipe_for(env, run_config)))
        collector = Collector(recipe, run_config, render)
        first = collector.sources[0]
        if run_config.agent == "auto":
            run_config = replace(run_config, agent=default_agent(first.action_space))
        run = new_run(run_config, settings, env, collector, init)
        run.eval_source = eval_env
        if folder:
            run.keep_in(folder.path)
        loop = loop_for(run, recipe, collector, watchers, render, stack)
        if folder:
            stack.enter_context(folder.locked())
            folder.require_free()
            write_json(folder.config, run.config)
            write_json(folder.provenance, {"env": env_name(first.env)} | provenance())
        loop.train()
    return run


def resume(
    path: PathLike,
    steps: int | None = None,
    env: Any = None,
    *,
    out: PathLike | None = None,
    callbacks: Any = (),
    on_episode: Callback | None = None,
    on_evaluation: Callback | None = None,
    progress: bool = True,
    render: bool = False,
    online: bool = False,
    **settings: Any,
) -> Run:
    """Go on with a run from its last checkpoint, exactly as if it had never stopped.

    `steps`, `minutes` and `episodes` are new totals; giving any limit replaces all of the old ones.
    `env` is needed where the run's was not made from an id. Only those `settings` can be changed
    that have no bearing on learning. `online` lets an offline run go on in the environment.

    With `out`, the run is forked: it goes on in that new folder, and its own is untouched. A fork
    may change any setting that leaves the checkpoint's shapes as they are.
    """
    source = RunFolder(path)
    folder = source if out is None else RunFolder(out)
    watchers = Watchers(
        Callbacks(callbacks, {"on_episode": on_episode, "on_evaluation": on_evaluation}), progress
    )
    source.require_run()
    if steps is not None:
        settings["steps"] = steps
    eval_env = _with_eval_env(settings)
    with ExitStack() as stack:
        if out is None:
            stack.enter_context(folder.locked())
            changes.require_changeable(source.read_config(), settings)
        else:
            folder.require_free()
            changes.require_forkable(source, folder, settings)
        reseeded = "seed" in settings
        settings = changes.changed(source.read_config(), settings)
        run_config = RunConfig.pick(settings)
        recipe = stack.enter_context(closing(recipe_for(env, run_config)))
        collector = Collector(recipe, run_config, render)
        run, state = _resumable(source, settings, env, collector)
        run.eval_source = eval_env
        run.keep_in(folder.path)
        require_spaces(collector.sources[0], run.agent)
        if state:
            changes.adopt(run, state, collector, reseeded, announce=out is None)
        if online and run.agent.offline:
            run.agent.offline_steps = run.agent.steps
        prepare(run, collector.sources[0])
        run.agent.check()
        loop = loop_for(run, recipe, collector, watchers, render, stack)
        if run_config.steps is not None and run_config.steps < run.agent.steps:
            raise InputError(
                f"{source.path} is already at step {run.agent.steps:,}; "
                f"steps is the new total, so {run_config.steps:,} is too few"
            )
        record, note = source.read_provenance(), {"step": run.agent.steps}
        if out is not None:
            stack.enter_context(folder.locked())
            folder.require_free()
            _copy_history(source, folder)
            record["forked"] = note | {"from": str(source.path)}
        record.setdefault("resumed", []).append(note | provenance())
        write_json(folder.config, run.config)
        write_json(folder.provenance, record)
        loop.train(state)
    return run


def load_run(path: PathLike, env: Any = None, *, best: bool = False, **settings: Any) -> Run:
    """Open a run to act, evaluate or look at its memory. The folder is not changed.

    `best=True` takes the policy that evaluated best, and not the last. `env` and `settings` are as
    for `resume`; only `Run.evaluate` needs an environment.
    """
    folder = RunFolder(path)
    stored = folder.read_config()
    portable = {name: value for name, value in stored.items() if name not in ("device", "threads")}
    if best and not folder.best.exists():
        raise InputError(f"{folder.path} has no best policy, since it was never evaluated")
    file = folder.best if best else checkpoint.latest_state(folder)
    eval_env = _with_eval_env(settings)
    changes.require_changeable(stored, settings)
    run, _ = _restored(folder, file, changes.changed(portable, settings), env)
    run.eval_source = eval_env
    if folder.memory.exists():
        memory = load_memory(folder.memory, directory=run.agent.config.memory_dir)
        changes.hand_over(run.agent, memory)
    else:
        logging.getLogger("ecmem").warning("%s is missing, so the memory is empty", folder.memory)
    return run


def _restored(
    folder: RunFolder, file: Path, settings: Mapping[str, Any], env: Any
) -> tuple[Run, dict[str, Any]]:
    config, state = RunConfig.pick(settings), checkpoint.read(file)
    with sealed.interpreting(file):
        spaces = spaces_of(state)
    if models := state["agent"].get("architectures"):
        from ecmem.learners.networks import from_architectures  # it loads TensorFlow

        unsaved = {name: text for name, text in models.items() if settings[name] == UNSAVED}
        settings = {**settings, **from_architectures(unsaved)}
    run = Run(agent_for(config, settings, *spaces), config, env, folder.path)
    with sealed.interpreting(file):
        load_policy_state(run, state)
    return run, state


def _resumable(
    folder: RunFolder, settings: Mapping[str, Any], env: Any, collector: Collector
) -> tuple[Run, dict[str, Any] | None]:
    if checkpoint.never_committed(folder):
        return new_run(RunConfig.pick(settings), settings, env, collector), None
    memory = load_memory(folder.path, directory=settings.get("memory_dir"))
    if (file := checkpoint.matching_state(folder)) is None:
        raise InputError(
            f"{folder.checkpoint} holds no checkpoint of this {folder.memory.name}; "
            "put the run's own files back"
        )
    run, state = _restored(folder, file, settings, env)
    changes.hand_over(run.agent, memory)
    return run, state


def _with_eval_env(settings: dict[str, Any]) -> Any:
    """Leaves its name in the settings, and returns it if it is no text."""
    if isinstance(eval_env := settings.get("eval_env"), str | None):
        return None
    settings["eval_env"] = name_to_store(eval_env) or UNSAVED
    return eval_env


def _copy_history(source: RunFolder, fork: RunFolder) -> None:
    for name in ("tensorboard", "snapshots"):
        if (source.path / name).is_dir():
            shutil.copytree(source.path / name, fork.path / name, dirs_exist_ok=True)
    if source.best.exists():
        fork.checkpoint.mkdir()
        shutil.copy(source.best, fork.best)

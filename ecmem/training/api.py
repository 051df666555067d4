"""Starting, resuming and opening runs."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from ecmem.agents.table import default_agent
from ecmem.envs.making import env_name
from ecmem.errors import InputError
from ecmem.files import PathLike, as_path
from ecmem.memory.formats import sealed
from ecmem.memory.loading import load_memory
from ecmem.training import changes, checkpoint
from ecmem.training.collector import Collector
from ecmem.training.config import RunConfig, with_preprocessing
from ecmem.training.folder import RunFolder, read_config, write_json
from ecmem.training.loop import Callback, Watchers
from ecmem.training.preparing import agent_for, loop_for, new_run, prepare
from ecmem.training.provenance import provenance
from ecmem.training.run import Run, load_policy_state, recipe_for, require_spaces, spaces_of
from ecmem.training.sources import Source


def train(
    env: Any = None,
    agent: str | None = None,
    steps: int | None = None,
    seed: int | None = None,
    out: PathLike | None = None,
    *,
    config: PathLike | Mapping[str, Any] | None = None,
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
        on_episode, on_evaluation: called with the run and a dict of figures; True stops the run.
        progress: whether to show a bar on standard error.
        render: whether to show the first environment live.
        settings: those of the run and of the agent; docs/settings.md lists them.
    """
    given = {"agent": agent, "steps": steps, "seed": seed}
    settings |= {name: value for name, value in given.items() if value is not None}
    if config is not None:
        stored = config if isinstance(config, Mapping) else read_config(as_path(config))
        settings = dict(stored) | settings
    if env is not None:
        settings["env"] = env if isinstance(env, str) else None
    elif not settings.get("env"):
        raise InputError("name an environment, such as Pendulum-v1")
    run_config = RunConfig.pick(with_preprocessing(settings, env))
    watchers = _watchers(on_episode, on_evaluation, progress)
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.require_free()

    with ExitStack() as stack:
        recipe = stack.enter_context(closing(recipe_for(env, run_config)))
        collector = Collector(recipe, run_config, render)
        first = collector.sources[0]
        if run_config.agent == "auto":
            run_config = replace(run_config, agent=default_agent(first.action_space))
        run = new_run(run_config, settings, env, first)
        run.folder = folder.path if folder else None
        loop = loop_for(run, recipe, collector, watchers, render)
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
    """
    folder, watchers = RunFolder(path), _watchers(on_episode, on_evaluation, progress)
    folder.require_run()
    if steps is not None:
        settings["steps"] = steps
    with ExitStack() as stack:
        stack.enter_context(folder.locked())
        changes.require_changeable(settings)
        settings = changes.changed(folder.read_config(), settings)
        run_config = RunConfig.pick(settings)
        recipe = stack.enter_context(closing(recipe_for(env, run_config)))
        collector = Collector(recipe, run_config, render)
        run, state = _resumable(folder, settings, env, collector.sources[0])
        require_spaces(collector.sources[0], run.agent)
        if state and (edits := changes.edits(state, run.config, len(collector.sources))):
            changes.announce(edits, run.agent.steps)
            run.agent.adopt_settings()
        if online and run.agent.offline:
            run.agent.config = replace(run.agent.config, offline_steps=run.agent.steps)
        prepare(run, collector.sources[0])
        loop = loop_for(run, recipe, collector, watchers, render)
        if run_config.steps is not None and run_config.steps < run.agent.steps:
            raise InputError(
                f"{folder.path} is already at step {run.agent.steps:,}; "
                f"steps is the new total, so {run_config.steps:,} is too few"
            )
        write_json(folder.config, run.config)
        record = folder.read_provenance()
        record.setdefault("resumed", []).append({"step": run.agent.steps} | provenance())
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
    changes.require_changeable(settings)
    run, _ = _restored(folder, file, changes.changed(portable, settings), env)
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
    run = Run(agent_for(config, settings, *spaces), config, env, folder.path)
    with sealed.interpreting(file):
        load_policy_state(run, state)
    return run, state


def _resumable(
    folder: RunFolder, settings: Mapping[str, Any], env: Any, source: Source
) -> tuple[Run, dict[str, Any] | None]:
    if checkpoint.never_committed(folder):
        run = new_run(RunConfig.pick(settings), settings, env, source)
        run.folder = folder.path
        return run, None
    memory = load_memory(folder.path, directory=settings.get("memory_dir"))
    if (file := checkpoint.matching_state(folder)) is None:
        raise InputError(
            f"{folder.checkpoint} holds no checkpoint of this {folder.memory.name}; "
            "put the run's own files back"
        )
    run, state = _restored(folder, file, settings, env)
    changes.hand_over(run.agent, memory)
    return run, state


def _watchers(on_episode: Callback | None, on_evaluation: Callback | None, bar: bool) -> Watchers:
    for callback in (on_episode, on_evaluation):
        if callback is not None and not callable(callback):
            raise InputError(f"a callback is a function of (run, figures), not {callback!r:.60}")
    return Watchers(on_episode, on_evaluation, bar)

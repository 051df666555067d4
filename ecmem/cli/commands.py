"""What each command does. Each imports what it needs as it runs, so the others stay quick."""

import itertools
import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import ecmem
from ecmem.errors import InputError, RunsFailedError
from ecmem.files import as_path


class NobodyReadsError(Exception):
    """Standard output was closed, as by `head`, and not some pipe of an environment's."""


def train(options: Namespace) -> None:
    """Train an agent, and keep the run in a folder."""
    from ecmem.training.folder import read_config

    stored = read_config(as_path(options.config)) if options.config else {}
    settings = _with_flags(stored, options, "env", "agent", "seed", "data")
    out = options.out or _new_folder(settings)
    try:
        run = ecmem.train(
            out=out, config=settings, progress=not options.quiet, render=options.render
        )
    except InputError as error:
        # The message names the setting; say where it came from, when that was the file.
        from_file = [key for key, value in stored.items() if settings[key] == value]
        if any(re.search(rf"^{re.escape(k)} |'{re.escape(k)}'", str(error)) for k in from_file):
            raise InputError(f"{options.config}: {error}") from None
        raise
    _print_outcome(run)


def resume(options: Namespace) -> None:
    """Go on with a run from its last checkpoint."""
    changes = _with_flags({}, options)
    for name in changes.keys() & {
        "path",
        "progress",
        "render",
        "online",
        "on_episode",
        "on_evaluation",
    }:
        raise InputError(f"{name!r} is not a setting")
    changes |= {"progress": not options.quiet, "render": options.render, "online": options.online}
    _print_outcome(ecmem.resume(options.run, **changes))


def evaluate(options: Namespace) -> None:
    """Run a trained policy on the run's fixed evaluation seeds."""
    if options.video:
        from ecmem.diagnostics.video import film, prepare_filming

        prepare_filming(as_path(options.video))
    run = ecmem.load_run(options.run, best=options.best)
    if options.video:
        film(run, as_path(options.video))
    returns = run.evaluate(options.episodes, render=options.render)
    if options.json:
        _print_json({"mean": returns.mean(), "std": returns.std(), "returns": returns.tolist()})
    else:
        _say(f"return {returns.mean():.1f}, std {returns.std():.1f}, episodes {len(returns)}")


def record(options: Namespace) -> None:
    """Save what a trained policy does, as data to learn from."""
    out, format = _destination(options)
    run = ecmem.load_run(options.run, best=options.best)
    memory = run.record(
        options.episodes, steps=options.steps, explore=options.explore, seed=options.seed
    )
    memory.save(out, format)
    _say(f"{out}: {len(memory):,} steps, mean return {memory.metadata['mean_return']:.1f}")


def convert(options: Namespace) -> None:
    """Write stored steps in another format, joined or resized."""
    out, format = _destination(options)
    memories = [
        ecmem.load_memory(x, episode_length=options.episode_length) for x in options.memories
    ]
    alone = len(memories) == 1 and options.capacity is None
    memory = memories[0] if alone else ecmem.join_memories(memories, options.capacity)
    memory.save(out, format)
    dropped = sum(map(len, memories)) - len(memory)
    _say(f"{out}: {len(memory):,} steps" + f", without the oldest {dropped:,}" * (dropped > 0))


def inspect(options: Namespace) -> None:
    """Say what a memory holds."""
    from ecmem.memory.summary import summarize

    summary = summarize(ecmem.load_memory(options.memory, episode_length=options.episode_length))
    if options.json:
        _print_json(summary)
    else:
        _print_table([(name.replace("_", " "), _shown(value)) for name, value in summary.items()])


def embed(options: Namespace) -> None:
    """Draw a t-SNE map of a run's or a file's memory."""
    from ecmem.diagnostics.embedding import draw_map, map_memory
    from ecmem.diagnostics.figures import format_of
    from ecmem.training.folder import RunFolder

    out, features = as_path(options.out), None
    format_of(out)
    if RunFolder(options.source).config.exists():
        agent = ecmem.load_run(options.source).agent
        agent.sweep()
        memory, features = agent.memory, agent.embed
    else:
        memory = ecmem.load_memory(options.source)
    draw_map(map_memory(memory, features, options.rows, options.seed % 2**32), out)
    _say(out)


def plot(options: Namespace) -> None:
    """Draw learning curves, with runs of one label grouped."""
    from ecmem.diagnostics.curves import draw_curves, read_curves

    curves = read_curves([as_path(run) for run in options.runs], options.x, options.y)
    draw_curves(curves, as_path(options.out), options.x, options.y)
    _say(as_path(options.out))


def report(options: Namespace) -> None:
    """Write one self-contained HTML page about runs and their memories."""
    from ecmem.diagnostics.report import write_report

    write_report([as_path(run) for run in options.runs], as_path(options.out), options.rows)
    _say(as_path(options.out))


def experiment(options: Namespace) -> None:
    """Run a grid of tasks, agents and seeds across the cores, and tabulate it."""
    from ecmem.grids.plan import read_plan
    from ecmem.grids.runner import run_all
    from ecmem.grids.table import as_text, tabulate, write_table

    out = as_path(options.out)
    plan = read_plan(as_path(options.file), out)
    failed = [] if options.table_only else run_all(plan, options.workers, options.address)
    plan.gather()
    if rows := tabulate(plan):
        write_table(out / "table.csv", rows)
        _print_table(as_text(rows))
    elif not failed:
        raise InputError(f"{out} holds no finished run of {options.file}")
    if failed:
        raise RunsFailedError(
            f"{len(failed)} of {len(plan.jobs)} runs failed, such as {failed[0].folder.path}; "
            "run the command again to resume them"
        )


def agents(options: Namespace) -> None:
    """List the agents, or one agent's settings."""
    from ecmem.agents.table import entries, resolve

    if options.name:
        kind, defaults = resolve(options.name)
        rows = [row for part in kind.setting_classes() for row in part.documented()]
        rows = [row | {"default": defaults.get(row["name"], row["default"])} for row in rows]
    else:
        rows = [{"name": name, "summary": entry.summary} for name, entry in entries().items()]
    if options.json:
        _print_json(rows)
    else:
        _print_table([tuple(str(value) for value in row.values()) for row in rows])


def _with_flags(settings: dict[str, Any], options: Namespace, *more: str) -> dict[str, Any]:
    from ecmem.structured_text import parse

    settings = dict(settings)
    for assignment in options.set:
        key, equals, value = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        if key.startswith("env_kwargs."):
            if isinstance(settings.get("env_kwargs"), str):
                settings["env_kwargs"] = parse(settings["env_kwargs"])
            if not isinstance(settings.get("env_kwargs"), dict | None):
                raise InputError("env_kwargs must be a mapping such as {key: value}")
            argument = {key.removeprefix("env_kwargs."): parse(value)}
            settings["env_kwargs"] = (settings.get("env_kwargs") or {}) | argument
        else:
            settings[key] = value
    flags = {
        name: getattr(options, name)
        for name in (*more, "steps", "minutes", "threads", "device", "workers", "address")
    }
    return settings | {name: value for name, value in flags.items() if value is not None}


def _destination(options: Namespace) -> tuple[Path, str]:
    from ecmem.memory.formats.exports import format_for

    out = as_path(options.out)
    if out.is_file() and not options.overwrite:
        raise InputError(f"{out} exists; choose another name, or add --overwrite")
    return out, format_for(out, options.format)


def _new_folder(settings: dict[str, Any]) -> Path:
    parts = (settings.get("env"), settings.get("agent"), f"seed{settings.get('seed', 0)}")
    name = re.sub(r"[^\w.-]+", "-", "_".join(map(str, filter(None, parts))))
    names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := Path("runs", name)).exists())


def _print_outcome(run: "ecmem.Run") -> None:
    last = run.progress[-1]
    score = f", return {last['eval_return']:.1f}" if "eval_return" in last else ""
    _say(f"{run.folder}: step {last['step']:,}{score}")


def _say(text: object) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:
        raise NobodyReadsError from None


def _print_json(value: Any) -> None:
    from ecmem.structured_text import finite

    _say(json.dumps(finite(value), indent=2))


def _print_table(rows: list[tuple[str, ...]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        _say("  ".join(map(str.ljust, row, widths)).rstrip())


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {_shown(item)}" for name, item in value.items())
    if isinstance(value, list | None):
        return "; ".join(value or ["none"])
    if isinstance(value, float):
        return f"{value:,.6g}"
    return f"{value:,}" if isinstance(value, int) else " ".join(value.split())

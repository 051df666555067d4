"""The commands that train agents, and the one that lists them."""

import re
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import ecmem
from ecmem.cli import flags
from ecmem.cli.flags import LOG_FLAGS, at_least, given
from ecmem.cli.output import print_json, print_table, say
from ecmem.core.errors import InputError
from ecmem.core.files import as_path

# The settings whose entries `--set` can change one at a time, as in env_kwargs.noise=0.5.
_MAPPINGS = ("env_kwargs", "eval_env_kwargs", "extra_losses", "action_costs")
# The settings that have a flag of their own in both `train` and `resume`.
_SETTING_FLAGS = ("steps", "minutes", "threads", "device", "workers", "address", "eval_env")


def train_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("env", nargs="?", metavar="ENV", help="a Gymnasium id, module:Env-v0 or module:function")
    add(
        "--agent",
        metavar="NAME",
        help="one of `ecmem agents`, or module:Class (default: em-td3, em-dqn or em-sdqn, by the "
        "actions; regrets for a log alone)",
    )
    add("--seed", metavar="S", help="default: 0")
    add("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    add("--config", metavar="FILE", help="settings in YAML or JSON; flags override them")
    add("--data", action="append", metavar="PATH", help="stored steps to learn from; repeatable")
    add(
        "--init",
        metavar="DIR",
        help="start from that run: its weights, or for regrets its columns and earlier episodes",
    )
    _add_run_flags(parser)
    flags.add_log_flags(parser)
    flags.add_trust(parser)


def train(options: Namespace) -> None:
    """Train an agent, and keep the run in a folder."""
    from ecmem.runs.folder import read_config

    in_file = read_config(as_path(options.config)) if options.config else {}
    settings = _with_assignments(in_file, options.set)
    settings |= given(options, "env", "agent", "seed", "data", "init", *LOG_FLAGS, *_SETTING_FLAGS)
    try:
        run = ecmem.train(
            out=options.out or _new_folder(settings),
            config=settings,
            callbacks=options.callback,
            progress=not options.quiet,
            render=options.render,
            trust=options.trust,
        )
    except InputError as error:
        # The message names the setting; say where it came from, when that was the file.
        from_file = [name for name, value in in_file.items() if settings[name] == value]
        if any(_is_about(name, str(error)) for name in from_file):
            raise InputError(f"{options.config}: {error}") from None
        raise
    if options.quiet and run.options.held_out is not None:  # or else `train` has printed it
        say(run.findings())
    _print_outcome(run)


def resume_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="DIR")
    add("--out", metavar="DIR", help="fork the run into this new folder, where settings may change")
    add("--online", action="store_true", help="let an offline run go on in the environment")
    _add_run_flags(parser)
    flags.add_trust(parser)


def resume(options: Namespace) -> None:
    """Go on with a run from its last checkpoint."""
    changes = _with_assignments({}, options.set)
    changes |= given(options, *_SETTING_FLAGS)
    arguments = {
        "out": options.out,
        "callbacks": options.callback,
        "progress": not options.quiet,
        "render": options.render,
        "online": options.online,
        "trust": options.trust,
    }
    reserved = {*arguments, "path", "on_episode", "on_evaluation"}  # the arguments of `resume`
    mistaken = [name for name in changes if name in reserved]
    if mistaken:
        raise InputError(f"{mistaken[0]!r} is not a setting")
    _print_outcome(ecmem.resume(options.run, **changes, **arguments))


def experiment_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", help="tasks, agents, seeds and settings to vary, in YAML or JSON")
    add("--out", required=True, metavar="DIR", help="the folder of runs; finished ones are skipped")
    add("--workers", type=at_least(1), metavar="N", help="runs at a time (default: one a core)")
    add("--address", metavar="HOST:PORT", help="a Ray cluster to spread the runs over")
    add("--metric", metavar="COLUMN", help="of progress.csv, or success (default: the file's)")
    add(
        "--summary",
        choices=flags.SUMMARIES,
        help="its last value, its greatest, or its mean over training",
    )
    add("--table-only", action="store_true", help="run nothing; tabulate the finished runs")


def experiment(options: Namespace) -> None:
    """Run a grid of tasks, agents and seeds across the cores, and tabulate it."""
    arguments = given(options, "workers", "address", "table_only", "metric", "summary")
    table = ecmem.experiment(options.file, options.out, **arguments)
    print_table(table.cells())


def agents_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", metavar="NAME", help="list this agent's settings")
    flags.add_json(parser)


def agents(options: Namespace) -> None:
    """List the agents, or one agent's settings."""
    rows = ecmem.list_agents(options.name)
    if options.json:
        print_json(rows)
    elif options.name is None:
        print_table([(row["name"], row["summary"]) for row in rows])
    else:
        _print_settings("The settings that most people need:", [x for x in rows if x["main"]])
        _print_settings("\nThe rest:", [x for x in rows if not x["main"]])


def _print_settings(title: str, rows: list[dict[str, Any]]) -> None:
    say(title)
    print_table([(row["name"], str(row["default"]), row["meaning"]) for row in rows])


def _add_run_flags(parser: ArgumentParser) -> None:
    """The flags that `train` and `resume` share."""
    add = parser.add_argument
    add("--steps", metavar="N", help="stop at this total of steps")
    add("--minutes", metavar="M", help="stop at this total of minutes")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="any setting; repeatable")
    add("--eval-env", metavar="ENV", help="evaluate in another environment")
    add(
        "--callback",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="an object or a class with on_step and the like; repeatable",
    )
    add("--threads", metavar="N", help="CPU threads for learning (default: all cores)")
    add("--device", metavar="NAME", help="cpu, gpu, gpu:1 or auto")
    add("--workers", metavar="N", help="processes that collect steps, on Ray")
    add("--address", metavar="HOST:PORT", help="their Ray cluster (default: this machine)")
    add("--render", action="store_true", help="show the agent live")
    add("--quiet", action="store_true", help="show no progress bar")


def _with_assignments(settings: dict[str, Any], assignments: list[str]) -> dict[str, Any]:
    """A copy of `settings`, with each KEY=VALUE of `--set` applied."""
    from ecmem.core.settings import convert
    from ecmem.core.structured_text import parse

    settings = dict(settings)
    for assignment in assignments:
        if "=" not in assignment:
            raise InputError(f"--set takes KEY=VALUE, not {assignment!r}")
        key, value = map(str.strip, assignment.split("=", 1))
        name, _, entry = key.partition(".")
        if entry and name in _MAPPINGS:
            mapping = convert(name, settings.get(name), dict)
            settings[name] = {**mapping, entry: parse(value)}
        else:
            settings[key] = value
    return settings


def _is_about(setting: str, message: str) -> bool:
    return message.startswith(f"{setting} ") or f"'{setting}'" in message


def _new_folder(settings: dict[str, Any]) -> Path:
    """A folder such as runs/Pendulum-v1_td3_seed0, with a number after it if that is taken."""
    parts = [str(settings[name]) for name in ("env", "agent") if settings.get(name)]
    parts.append(f"seed{settings.get('seed', 0)}")
    name = re.sub(r"[^\w.-]+", "-", "_".join(parts))
    folder = Path("runs", name)
    number = 1
    while folder.exists():
        number += 1
        folder = Path("runs", f"{name}_{number}")
    return folder


def _print_outcome(run: "ecmem.Run") -> None:
    from ecmem.runs.progress import interval_of

    last = run.progress[-1]
    line = f"{run.folder}: step {last['step']:,}"
    if "eval_return" in last:
        kind = "estimated return" if "eval_low" in last else "return"
        digits = ".1f" if abs(last["eval_return"]) >= 10 else ".3g"
        line += f", {kind} {last['eval_return']:{digits}}"
        interval = interval_of(last, run.options.eval_episodes)
        if interval:
            low, high = interval
            line += f" (95% interval {low:{digits}} to {high:{digits}})"
    say(line)

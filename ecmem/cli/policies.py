"""The commands that use a trained policy."""

from argparse import ArgumentParser, Namespace
from typing import Any

import ecmem
from ecmem.cli import flags
from ecmem.cli.flags import LOG_FLAGS, at_least, given
from ecmem.cli.output import checked_out, out_for_steps, out_to_remake, print_json, say
from ecmem.core.errors import InputError


def evaluate_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="DIR")
    add("--episodes", type=at_least(1), metavar="N", help="default: the run's eval_episodes")
    add(
        "--metric",
        default="return",
        metavar="NAME",
        help="return, success, length or a key of info",
    )
    add("--eval-env", metavar="ENV", help="evaluate in another environment")
    add("--video", metavar="FILE", help="film the first episode, as .gif or .mp4")
    add("--render", action="store_true", help="show the agent live")
    flags.add_json(parser)
    flags.add_trust(parser)
    flags.add_best(parser)


def evaluate(options: Namespace) -> None:
    """Run a trained policy on the run's fixed evaluation seeds."""
    import numpy as np

    from ecmem.runs.progress import column_named, find_column

    if options.eval_env:
        run = _load_run(options, eval_env=options.eval_env, eval_env_kwargs={})
    else:
        run = _load_run(options)
    agent = run.agent if options.json else run.agent_for(options.metric)
    episodes = run.evaluate_by(agent, options.episodes, options.render, options.video)

    columns = {}  # named as in progress.csv, with a value for each episode
    for name in dict.fromkeys(name for episode in episodes for name in episode):
        columns[f"eval_{name}"] = np.array([episode.get(name, np.nan) for episode in episodes])
    metric = column_named(options.metric, columns, "an evaluation")
    mean = columns[metric].mean()
    std = columns[metric].std()
    if options.json:
        returns = columns["eval_return"].tolist()
        print_json({"mean": mean, "std": std, "returns": returns, "episodes": episodes})
        return

    digits = ".1f" if options.metric == "return" else ".3g"
    line = f"{options.metric} {mean:{digits}}, std {std:{digits}}"
    success = find_column("success", columns)
    if success and success != metric:
        line += f", success {columns[success].mean():.3g}"
    say(f"{line}, episodes {len(episodes)}")


def record_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="DIR")
    add("--out", required=True, metavar="FILE", help="a .pkl, .npz or .hdf5, or a Minari folder")
    add("--episodes", type=at_least(1), metavar="N", help="default: 10, unless --steps is given")
    add("--steps", type=at_least(1), metavar="N")
    add("--explore", action="store_true", help="act as in training, and not greedily")
    add("--seed", type=at_least(0), default=2_000_000, metavar="S", help="of the first episode")
    flags.add_trust(parser)
    flags.add_best(parser)
    flags.add_format(parser)
    flags.add_overwrite(parser)


def record(options: Namespace) -> None:
    """Save what a trained policy does, as data to learn from."""
    out, format = out_for_steps(options)
    memory = _load_run(options).record(
        options.episodes, steps=options.steps, explore=options.explore, seed=options.seed
    )
    memory.save(out, format)
    say(f"{out}: {len(memory):,} steps, mean return {memory.metadata['mean_return']:.1f}")


def export_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="DIR")
    add("--out", required=True, metavar="FILE", help="an .onnx or .npz")
    flags.add_overwrite(parser)
    add("--wrapped", action="store_true", help="leave the wrappers out of the file")
    flags.add_trust(parser)
    flags.add_best(parser)


def export(options: Namespace) -> None:
    """Write a trained policy that runs without ecmem or TensorFlow."""
    run = _load_run(options)
    out = out_to_remake(options)
    run.export(out, wrapped=options.wrapped)
    say(out)


def estimate_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="DIR")
    add("--data", metavar="PATH", help="a later log (default: the run's own data)")
    add("--no-history", action="store_true", help="of the policy that acts without history")
    flags.add_best(parser)
    flags.add_trust(parser)
    flags.add_json(parser)
    flags.add_log_flags(parser)


def estimate(options: Namespace) -> None:
    """Say how good a trained policy is, from a log of episodes that it did not learn from."""
    arguments = given(options, *LOG_FLAGS)
    result = _load_run(options).estimate(options.data, history=not options.no_history, **arguments)
    if options.json:
        figures = {name: value for name, value in vars(result).items() if not name.startswith("_")}
        print_json(figures | {"rivals": result.rivals.to_dict("records")})
    else:
        say(result)


def decide_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="DIR")
    add("--data", required=True, metavar="PATH", help="today's rows, and their episodes' past")
    add("--out", required=True, metavar="FILE", help="a .csv file for the decided rows")
    add("--explore", type=float, default=0.0, metavar="P", help="the chance of a random action")
    add("--seed", type=at_least(0), metavar="S", help="of those draws (default: the run's)")
    flags.add_overwrite(parser)
    flags.add_best(parser)
    flags.add_trust(parser)


def decide(options: Namespace) -> None:
    """Choose an action for each row that awaits one, with its probability to log."""
    from ecmem.core.files import write_text
    from ecmem.tables.cases import decisions_as_csv

    out = checked_out(options, options.data)
    if out.suffix.lower() != ".csv":
        raise InputError(f"decisions are written as CSV; end the name {out} in .csv")
    if out.is_file() and not options.overwrite:  # it may hold outcomes by now
        raise InputError(f"{out} exists; choose another name, or add --overwrite")
    run = _load_run(options)
    cases = run.cases_in(options.data)
    decided = run.decide_cases(cases, options.explore, options.seed)
    assert run.schema
    # The cells stay as the user's own file has them, since this is part of the next log.
    write_text(out, decisions_as_csv(decided, cases, run.schema))
    say(f"{out}: {len(decided):,} decisions")


def _load_run(options: Namespace, **changes: Any) -> "ecmem.Run":
    return ecmem.load_run(options.run, best=options.best, trust=options.trust, **changes)

"""The command line's grammar, and how errors leave it."""

import argparse
import errno
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import ecmem
from ecmem.cli import commands
from ecmem.core.errors import (
    DataWarning,
    DivergenceError,
    InputError,
    InputWarning,
    RunsFailedError,
    WorkersFailedError,
    whole_number,
)
from ecmem.core.imports import NamedModules

_OVERWRITE = "replace a file that is there, whoever wrote it"
_TRUST = "let the run's config name code that you have not run before"
_SUMMARIES = ("final", "best", "auc")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see {self.prog} --help")


def main(arguments: Sequence[str] | None = None) -> int:
    NamedModules(os.getcwd()).install()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names can outrun the locale
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", DataWarning)
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            options = build_parser().parse_args(arguments)
            options.command(options)
    except commands.NobodyReadsError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except InputError as error:
        return _fail(str(error), 2)
    except OSError as error:
        if not error.filename and error.errno not in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
            raise
        return _fail(f"{error.filename or 'cannot write'}: {error.strerror}", 2)
    except MemoryError as error:
        return _fail(f"there is not enough RAM ({error}); lower the capacity or memory_size", 2)
    except DivergenceError as error:
        return _fail(f"{error}. The last checkpoint is unchanged.", 1)
    except (RunsFailedError, WorkersFailedError) as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt:
        return 130
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ecmem", description="Episodic-memory control.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"ecmem {ecmem.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def command(function: Callable[[argparse.Namespace], None]) -> Callable[..., object]:
        summary = function.__doc__
        subparser = subparsers.add_parser(
            function.__name__, help=summary, description=summary, allow_abbrev=False
        )
        subparser.set_defaults(command=function)
        return subparser.add_argument

    train, resume = command(commands.train), command(commands.resume)
    train("env", nargs="?", metavar="ENV", help="a Gymnasium id, module:Env-v0 or module:function")
    train(
        "--agent",
        metavar="NAME",
        help="one of `ecmem agents`, or module:Class (default: em-td3 or em-dqn)",
    )
    train("--seed", metavar="S", help="default: 0")
    train("--out", metavar="DIR", help="the run folder (default: a new one in runs/)")
    train("--config", metavar="FILE", help="settings in YAML or JSON; flags override them")
    train("--data", action="append", metavar="PATH", help="stored steps to learn from; repeatable")
    train("--init", metavar="DIR", help="start from that run's weights")
    resume("run", metavar="DIR")
    resume(
        "--out", metavar="DIR", help="fork the run into this new folder, where settings may change"
    )
    resume("--online", action="store_true", help="let an offline run go on in the environment")
    for add in (train, resume):
        add("--steps", metavar="N", help="stop at this total of steps")
        add("--minutes", metavar="M", help="stop at this total of minutes")
        add(
            "--set",
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="any setting; repeatable",
        )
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

    add = command(commands.evaluate)
    add("run", metavar="DIR")
    add("--episodes", type=_count(1), metavar="N", help="default: the run's eval_episodes")
    add(
        "--metric",
        default="return",
        metavar="NAME",
        help="return, success, length or a key of info",
    )
    add("--eval-env", metavar="ENV", help="evaluate in another environment")
    add("--video", metavar="FILE", help="film the first episode, as .gif or .mp4")
    add("--render", action="store_true", help="show the agent live")
    add("--json", action="store_true", help="print JSON")

    record = command(commands.record)
    record("run", metavar="DIR")
    record("--out", required=True, metavar="FILE", help="a .pkl, .npz or .hdf5, or a Minari folder")
    record("--episodes", type=_count(1), metavar="N", help="default: 10, unless --steps is given")
    record("--steps", type=_count(1), metavar="N")
    record("--explore", action="store_true", help="act as in training, and not greedily")
    record("--seed", type=_count(0), default=2_000_000, metavar="S", help="of the first episode")

    export = command(commands.export)
    export("run", metavar="DIR")
    export("--out", required=True, metavar="FILE", help="an .onnx or .npz")
    export("--overwrite", action="store_true", help=_OVERWRITE)
    export("--wrapped", action="store_true", help="leave the wrappers out of the file")
    for each in (add, record, export, resume):
        each("--trust", action="store_true", help=_TRUST)
    for each in (add, record, export):
        each("--best", action="store_true", help="use the best policy so far, and not the last")

    add = inspect = command(commands.inspect)
    add("memory", metavar="MEMORY", help="a memory file, a run folder, or another tool's data")
    add("--json", action="store_true", help="print JSON")

    add = convert = command(commands.convert)
    add("memories", nargs="+", metavar="MEMORY", help="several are joined")
    add("out", metavar="DESTINATION", help="a .pkl, .npz or .hdf5, or a Minari folder")
    add("--capacity", type=_count(1), metavar="N", help="resize it; the newest steps are kept")
    for each in (add, record):
        each("--format", metavar="NAME", help="ecmem, npz, d4rl or minari (default: by the ending)")
        each("--overwrite", action="store_true", help=_OVERWRITE)

    add = explain = command(commands.explain)
    add("source", metavar="RUN_OR_FILE")
    add("--out", metavar="FILE", help="an .html page, with pictures of some episodes")
    add("--overwrite", action="store_true", help=_OVERWRITE)

    estimate = command(commands.estimate)
    estimate("run", metavar="DIR")
    estimate("--data", metavar="PATH", help="default: the episodes that the run held out")
    estimate("--best", action="store_true", help="use the best policy so far, and not the last")
    estimate("--trust", action="store_true", help=_TRUST)
    estimate("--json", action="store_true", help="print JSON")
    for add in (train, inspect, convert, explain, estimate):
        add("--columns", metavar="ROLES", help="a log's names, as {obs: [age, dose], action: drug}")
        add("--ends", metavar="KIND", help="of a log's episodes: terminated or truncated")
        add(
            "--episode-length",
            type=_count(1),
            metavar="N",
            help="the most rows of an episode, for a table that does not mark their ends",
        )

    add = command(commands.embed)
    add("source", metavar="RUN_OR_MEMORY")
    add("--out", required=True, metavar="FILE", help="a .png, .pdf, .svg, .csv or .html")
    add("--trust", action="store_true", help=_TRUST)
    add("--overwrite", action="store_true", help=_OVERWRITE)
    add("--space", metavar="NAME", help="observation, critic, learned or module:function")
    add("--method", choices=("tsne", "pca", "umap"), default="tsne")
    add("--color", metavar="NAME", help="target, lift, value, error, reward, age, obs[0] and so on")
    add("--figure", choices=("overview", "spaces", "training", "lift", "errors"))
    add("--trajectories", type=_count(0), metavar="N", help="draw so many as lines")
    add("--scale", choices=("auto", "linear", "rank"), help="of the colours")
    add("--frames", type=_count(0), metavar="N", help="steps to render for .html (default: 300)")
    add("--rows", type=_count(1), default=3000, metavar="N", help="steps to draw (default: 3000)")
    add("--seed", type=_count(0), default=0, metavar="S", help="of the subsample and of the method")

    add = command(commands.plot)
    add("runs", nargs="+", metavar="DIR", help="run folders, or folders of them")
    add("--out", required=True, metavar="FILE", help="a .png, .pdf or .svg")
    add("--overwrite", action="store_true", help=_OVERWRITE)
    add("--x", choices=("steps", "episodes", "updates", "minutes"), default="steps")
    add(
        "--y",
        default="eval_return",
        metavar="COLUMN",
        help="of progress.csv, or success (default: eval_return)",
    )
    add("--kind", choices=("curves", "scores", "profile"), help="default: curves")
    add(
        "--summary", choices=_SUMMARIES, help="a run's score: last, greatest, or mean over training"
    )
    for name in ("title", "xlabel", "ylabel"):
        add(f"--{name}", metavar="TEXT")
    add("--task-name", action="append", default=[], metavar="OLD=NEW", help="rename a panel")

    add = command(commands.report)
    add("runs", nargs="+", metavar="DIR", help="run folders, or folders of them")
    add("--out", required=True, metavar="FILE", help="an .html file")
    add("--trust", action="store_true", help=_TRUST)
    add("--overwrite", action="store_true", help=_OVERWRITE)
    add("--rows", type=_count(1), default=2000, metavar="N", help="steps on a map (default: 2000)")

    add = command(commands.experiment)
    add("file", metavar="FILE", help="tasks, agents and seeds, in YAML or JSON")
    add("--out", required=True, metavar="DIR", help="the folder of runs; finished ones are skipped")
    add("--workers", type=_count(1), metavar="N", help="runs at a time (default: one a core)")
    add("--address", metavar="HOST:PORT", help="a Ray cluster to spread the runs over")
    add("--metric", metavar="COLUMN", help="of progress.csv, or success (default: the file's)")
    add(
        "--summary",
        choices=_SUMMARIES,
        help="its last value, its greatest, or its mean over training",
    )
    add("--table-only", action="store_true", help="run nothing; tabulate the finished runs")

    add = command(commands.agents)
    add("name", nargs="?", metavar="NAME", help="list this agent's settings")
    add("--json", action="store_true", help="print JSON")
    return parser


def _count(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        from ecmem.core.structured_text import number

        try:
            return whole_number("it", number("it", text), least)
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None

    return count


def _show_warning(usual: Callable[..., None], message: Warning | str, *where: object) -> None:
    if isinstance(message, DataWarning | InputWarning):
        print("ecmem: warning:", *str(message).split(), file=sys.stderr)
    else:
        usual(message, *where)


def _fail(message: str, status: int) -> int:
    print("ecmem: error:", *message.split(), file=sys.stderr)
    return status

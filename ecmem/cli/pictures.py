"""The commands that draw: maps of a memory, learning curves and reports."""

import sys
from argparse import ArgumentParser, Namespace

import ecmem
from ecmem.cli import flags
from ecmem.cli.flags import at_least, given
from ecmem.cli.output import out_to_remake, say
from ecmem.core.errors import InputError
from ecmem.core.imports import locate

_FIGURES_THAT_TAKE_A_COLOR = ("spaces", "training")


def embed_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="RUN_OR_MEMORY")
    add("--out", required=True, metavar="FILE", help="a .png, .pdf, .svg, .csv or .html")
    flags.add_trust(parser)
    flags.add_overwrite(parser)
    add("--space", metavar="NAME", help="observation, critic, learned or module:function")
    add("--method", choices=("tsne", "pca", "umap"), default="tsne")
    add("--color", metavar="NAME", help="target, lift, value, error, reward, age, obs[0] and so on")
    add("--figure", choices=("overview", "spaces", "training", "lift", "errors"))
    add("--trajectories", type=at_least(0), metavar="N", help="draw so many as lines")
    add("--scale", choices=("auto", "linear", "rank"), help="of the colours")
    add("--frames", type=at_least(0), metavar="N", help="steps to render for .html (default: 300)")
    add("--rows", type=at_least(1), default=3000, metavar="N", help="steps to draw (default: 3000)")
    add(
        "--seed",
        type=at_least(0),
        default=0,
        metavar="S",
        help="of the subsample and of the method",
    )


def embed(options: Namespace) -> None:
    """Map a run's or a file's memory, as a figure, a table or a page to explore."""
    from ecmem.diagnostics.figures import FORMATS, save_figure
    from ecmem.diagnostics.maps import require_savable

    out = out_to_remake(options, options.source)
    ending = require_savable(out)
    figure = _chosen_figure(options, is_picture=ending in FORMATS)
    space = options.space
    if space and ":" in space:
        space = locate(space, "space")
    chart = ecmem.embed(
        options.source,
        space=space,
        method=options.method,
        rows=options.rows,
        seed=options.seed,
        trust=options.trust,
    )
    if figure:
        draw = getattr(chart, f"plot_{figure}")
        save_figure(draw(**given(options, "color")), out)
    elif out.suffix.lower() == ".html":
        chart.save(out, options.color, **given(options, "frames"))
    else:
        chart.save(out, options.color, **given(options, "trajectories", "scale"))
    quality = [f"{name} {value:.2f}" for name, value in chart.quality.items()]
    print(", ".join(quality), file=sys.stderr)
    say(out)


def _chosen_figure(options: Namespace, is_picture: bool) -> str | None:
    """The figure of several panels that `embed` is to draw, or None for the map alone."""
    styled = bool(given(options, "trajectories", "scale"))
    if not is_picture:
        if options.figure or styled:
            raise InputError("--figure, --trajectories and --scale are for a .png, .pdf or .svg")
        return None
    if not options.figure:
        return None if styled or options.color else "overview"
    if styled or (options.color and options.figure not in _FIGURES_THAT_TAKE_A_COLOR):
        raise InputError(f"--figure {options.figure} chooses its own colours and lines")
    return options.figure


def plot_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="DIR", help="run folders, or folders of them")
    add("--out", required=True, metavar="FILE", help="a .png, .pdf or .svg")
    flags.add_overwrite(parser)
    add("--x", choices=("steps", "episodes", "updates", "minutes"), default="steps")
    add(
        "--y",
        default="eval_return",
        metavar="COLUMN",
        help="of progress.csv, or success (default: eval_return)",
    )
    add("--kind", choices=("curves", "scores", "profile"), help="default: curves")
    add(
        "--summary",
        choices=flags.SUMMARIES,
        help="a run's score: last, greatest, or mean over training",
    )
    add("--title", metavar="TEXT")
    add("--xlabel", metavar="TEXT")
    add("--ylabel", metavar="TEXT")
    add("--task-name", action="append", default=[], metavar="OLD=NEW", help="rename a panel")


def plot(options: Namespace) -> None:
    """Draw learning curves, scores or performance profiles, with runs of one label grouped."""
    task_names = {}
    for pair in options.task_name:
        if "=" not in pair:
            raise InputError(f"--task-name takes OLD=NEW, not {pair!r}")
        old, new = pair.rsplit("=", 1)
        task_names[old] = new
    out = out_to_remake(options)
    arguments = given(options, "kind", "x", "y", "summary", "title", "xlabel", "ylabel")
    ecmem.plot(options.runs, out, task_names=task_names, **arguments)
    say(out)


def report_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="DIR", help="run folders, or folders of them")
    add("--out", required=True, metavar="FILE", help="an .html file")
    flags.add_trust(parser)
    flags.add_overwrite(parser)
    add(
        "--rows",
        type=at_least(1),
        default=2000,
        metavar="N",
        help="steps on a map (default: 2000)",
    )


def report(options: Namespace) -> None:
    """Write one HTML page: how good the runs are, which is best, and what looks wrong."""
    out = out_to_remake(options)
    ecmem.report(options.runs, out, rows=options.rows, trust=options.trust)
    say(out)

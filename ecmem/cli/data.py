"""The commands that read stored steps: a memory, a log, or another tool's data."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

import ecmem
from ecmem.cli import flags
from ecmem.cli.flags import LOG_FLAGS, at_least, given
from ecmem.cli.output import out_for_steps, out_to_remake, print_json, print_table, say

if TYPE_CHECKING:
    from ecmem.tables.suggestions import Suggestion


def inspect_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "memory", metavar="MEMORY", help="a memory file, a run folder, or another tool's data"
    )
    flags.add_json(parser)
    flags.add_log_flags(parser)


def inspect(options: Namespace) -> None:
    """Say what a memory or a log holds, or suggest the --columns to read a log by."""
    from ecmem.tables.suggestions import UnnamedColumnsError

    try:
        summary = _load_memory(options.memory, options).summary()
    except UnnamedColumnsError as error:
        _offer(error.suggestion, options)
        return
    if options.json:
        print_json(summary)
    else:
        print_table([(name.replace("_", " "), _shown(value)) for name, value in summary.items()])


def _offer(suggestion: "Suggestion", options: Namespace) -> None:
    if options.json:
        print_json({"suggested_columns": suggestion.columns, "doubts": suggestion.doubts})
        return
    say(f"{options.memory} is a table. Say what each column holds, starting from this guess:")
    say(f"\n  {suggestion.flag}\n")
    for doubt in ["obs must hold only what was known before the action", *suggestion.doubts]:
        say(f"- {doubt}")


def convert_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("memories", nargs="+", metavar="MEMORY", help="several are joined")
    add("out", metavar="DESTINATION", help="a .pkl, .npz or .hdf5, or a Minari folder")
    add("--capacity", type=at_least(1), metavar="N", help="resize it; the newest steps are kept")
    flags.add_format(parser)
    flags.add_overwrite(parser)
    flags.add_log_flags(parser)


def convert(options: Namespace) -> None:
    """Write stored steps in another format, joined or resized."""
    out, format = out_for_steps(options, *options.memories)
    memories = [_load_memory(path, options) for path in options.memories]
    if len(memories) == 1 and options.capacity is None:
        memory = memories[0]
    else:
        memory = ecmem.join_memories(memories, options.capacity)
    memory.save(out, format)

    line = f"{out}: {len(memory):,} steps"
    dropped = sum(map(len, memories)) - len(memory)
    if dropped > 0:
        line += f", without the oldest {dropped:,}"
    say(line)


def explain_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="RUN_OR_FILE")
    add("--out", metavar="FILE", help="an .html page, with pictures of some episodes")
    flags.add_trust(parser)
    flags.add_overwrite(parser)
    flags.add_log_flags(parser)


def explain(options: Namespace) -> None:
    """Say whether credit is on and what carries it, or give a log's policy as a few rules."""
    from ecmem.runs.folder import RunFolder

    out = out_to_remake(options, options.source) if options.out else None
    folder = RunFolder(options.source)
    if folder.config.is_file() and folder.read_config().get("held_out") is not None:
        explanation = ecmem.load_run(options.source, trust=options.trust).explain()
    else:
        explanation = _load_memory(options.source, options).explain()
    if out:
        from ecmem.diagnostics.credit_page import write_explanation

        write_explanation(explanation, out)
    say(explanation)


def _load_memory(path: str, options: Namespace) -> "ecmem.EpisodicMemory":
    return ecmem.load_memory(path, **given(options, *LOG_FLAGS))


def _shown(value: object) -> str:
    """A value of a memory's summary, as one line."""
    match value:
        case None | []:
            return "none"
        case dict():
            return ", ".join(f"{name} {_shown(item)}" for name, item in value.items()) or "none"
        case list():
            return "; ".join(map(str, value))
        case float():
            return f"{value:,.6g}"
        case int():
            return f"{value:,}"
    return " ".join(str(value).split())

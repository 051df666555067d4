"""The public names, signatures, settings and flags. Run this to add new ones to surface.json."""

import argparse
import inspect
import json
from pathlib import Path

import ecmem
from ecmem.agents.table import BUILT_IN, resolve
from ecmem.cli.main import build_parser
from ecmem.training.config import RunConfig

SNAPSHOT = Path(__file__).with_name("surface.json")


def parameters(function):
    """Each as text: a place for those that can go by position, and any default."""
    found = []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        name = {each.VAR_KEYWORD: "**", each.VAR_POSITIONAL: "*"}.get(each.kind, each.name)
        where = f"{place}:" if each.kind <= each.POSITIONAL_OR_KEYWORD else ""
        found.append(where + name + ("" if each.default is each.empty else f"={each.default!r}"))
    return found


def surface():
    entries = {}
    for module in (ecmem, ecmem.replay):
        for name in module.__all__:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(thing) and issubclass(thing, BaseException):
                entries[path] = [f"is {kind.__name__}" for kind in thing.__mro__[1:-2]]
                continue
            entries[path] = parameters(thing)
            for key, member in inspect.getmembers(thing) if inspect.isclass(thing) else ():
                if inspect.ismethoddescriptor(member) and callable(member):  # a builtin's own
                    continue
                if inspect.isfunction(member) and str(member.__doc__).startswith("Private:"):
                    continue
                if not key.startswith("_") or key == "_encode_sample":
                    called = inspect.isroutine(member) and callable(member)
                    entries[f"{path}.{key}"] = parameters(member) if called else []
    entries["settings of a run"] = RunConfig.names()
    entries |= {f"settings of {name}": resolve(name)[0].setting_names() for name in BUILT_IN}
    (commands,) = (x for x in build_parser()._actions if isinstance(x, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        entries[f"command {name}"] = [
            (x.option_strings or [x.metavar])[-1] + "=" * (x.nargs != 0) + " required" * x.required
            for x in parser._actions
        ]
    return entries


def breaks(promised, current):
    """What a program written against `promised` would trip over."""
    for name, parts in promised.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        for part in parts:
            if not any(
                x == part or x.startswith(f"{part}=") or f"{x} required" == part
                for x in current[name]
            ):
                yield f"{name} has lost {part}"
        for part in (x for x in current[name] if x not in parts):
            needed = "=" not in part and "*" not in part and not part.startswith("is ")
            if part.endswith(" required") or (needed and name.startswith("ecmem.")):
                yield f"{name} now needs {part}"


if __name__ == "__main__":
    current = surface()
    if SNAPSHOT.exists() and (broken := list(breaks(json.loads(SNAPSHOT.read_text()), current))):
        raise SystemExit("\n".join(broken))
    lines = (f"{json.dumps(name)}: {json.dumps(parts)}" for name, parts in current.items())
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")

"""Rewrites the parts of the manual that come from the code and the results: python docs/refresh.py

Such a part lies between the lines `<!-- KIND ARGUMENT -->` and `<!-- end -->`.
"""

import inspect
import json
import re
import sys
from collections import Counter, defaultdict
from functools import cached_property
from pathlib import Path
from typing import Protocol

import ecmem
from ecmem.agents.table import BUILT_IN
from ecmem.runs.config import RunConfig

DOCS = Path(__file__).resolve().parent
sys.path.append(str(DOCS.parent))  # for docs.figures, and an experiment's own agents

from docs import figures  # noqa: E402
from docs.figures import table  # noqa: E402


def settings(_: str) -> str:
    def shown(value) -> str:
        return f"`{json.dumps(value)}`"

    header = ("setting", "default", "meaning")
    rows = [(f"`{x['name']}`", shown(x["default"]), x["meaning"]) for x in RunConfig().documented()]
    sections, defaults = [f"## Of a run\n\n{table([header, *rows])}"], defaultdict(dict)
    for agent in BUILT_IN:
        for row in ecmem.list_agents(agent):
            defaults[row["name"], row["meaning"]][agent] = shown(row["default"])
    by_owners = defaultdict(list)
    for (name, meaning), values in defaults.items():
        usual, *others = (value for value, _ in Counter(values.values()).most_common())
        cells = [f"{x} ({', '.join(k for k, v in values.items() if v == x)})" for x in others]
        by_owners[tuple(values)].append((f"`{name}`", "; ".join([usual, *cells]), meaning))
    for owners, rows in sorted(by_owners.items(), key=lambda pair: -len(pair[0])):
        rest = [agent for agent in BUILT_IN if agent not in owners]
        title = ", ".join(owners)
        if len(rest) < len(owners):
            title = "every agent" + (f" but {', '.join(rest)}" if rest else "")
        sections.append(f"## Of {title}\n\n{table([header, *rows])}")
    return "\n\n".join(sections)


def signature(name: str, thing) -> str:
    found = inspect.signature(thing)
    plain = [x.replace(annotation=x.empty) for x in found.parameters.values() if x.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def reference(module_name: str) -> str:
    module, parts = {"ecmem": ecmem, "ecmem.replay": ecmem.replay}[module_name], []
    for name in module.__all__:
        thing = getattr(module, name)
        plain = inspect.isclass(thing) and issubclass(thing, BaseException)
        protocol = Protocol in getattr(thing, "__bases__", ())
        called = vars(thing).get("__call__") if protocol else not plain and thing
        call = f"\n\n`{signature('f' if protocol else name, called)}`" if called else ""
        parts.append(f"### `{name}`{call}")
        if text := thing.__doc__ and not thing.__doc__.startswith(name) and inspect.getdoc(thing):
            parts.append(f"```text\n{text}\n```" if "\n    " in text else text)
        if protocol and called:
            parts.append(inspect.getdoc(called))
        rows = []
        for key, member in (
            inspect.getmembers(thing) if inspect.isclass(thing) and not plain else ()
        ):
            owner = next((kind for kind in thing.__mro__ if key in vars(kind)), thing)
            listed = owner is not thing and owner.__name__ in (*module.__all__, *ecmem.__all__)
            inherited = listed or (
                module is not ecmem
                and issubclass(thing, ecmem.EpisodicMemory)
                and owner is not thing
            )
            if (
                not key.startswith("_")
                and not inherited
                and isinstance(member, property | cached_property | type(table))
                and not str(member.__doc__).startswith("Private:")
            ):
                call = signature(key, member) if callable(member) else key
                summary = " ".join((inspect.getdoc(member) or "").split("\n\n")[0].split())
                rows.append((f"`{call}`", summary.replace("|", r"\|")))
        if rows and name != "AgentConfig":
            parts.append(table([("member", "does"), *rows]))
    return "\n\n".join(parts)


KINDS = {"settings": settings, "reference": reference} | {
    name: getattr(figures, name)
    for name in (
        "measured",
        "experiment",
        "findings",
        "late",
        "ablation",
        "time_to_return",
        "headlines",
    )
}


def refreshed(text: str) -> str:
    def filled(match: re.Match) -> str:
        return f"{match[1]}\n{KINDS[match[2]](match[3].strip())}\n<!-- end -->"

    return re.sub(
        r"(<!-- (?!end)(\w+)([^>]*?) -->)\n.*?<!-- end -->", filled, text, flags=re.DOTALL
    )


if __name__ == "__main__":
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")

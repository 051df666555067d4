"""Writes settings.md from the config classes: python docs/make_settings.py"""

import json
from pathlib import Path

from ecmem.agents.table import BUILT_IN, resolve
from ecmem.training.config import RunConfig

INTRODUCTION = """# Settings

`python docs/make_settings.py` writes this page from the config classes. `ecmem agents NAME` prints
one agent's settings. Any value can also be given as text, such as `1e6`, `true` or `256,256`.
"""


def page() -> str:
    lines = [INTRODUCTION, "## Of a run\n", "| setting | default | meaning |", "|---|---|---|"]
    for row in RunConfig.documented():
        lines.append(f"| `{row['name']}` | {shown(row['default'])} | {row['meaning']} |")
    meanings: dict[str, str] = {}
    defaults: dict[str, dict[str, list[str]]] = {}
    for agent in BUILT_IN:
        for part in resolve(agent)[0].setting_classes():
            for row in part.documented():
                meanings.setdefault(row["name"], row["meaning"])
                users = defaults.setdefault(row["name"], {})
                users.setdefault(shown(row["default"]), []).append(agent)
    lines += ["\n## Of agents\n", "| setting | default | meaning |", "|---|---|---|"]
    for name, users in defaults.items():
        cells = [f"{value} ({', '.join(agents)})" for value, agents in users.items()]
        if sum(map(len, users.values())) == len(BUILT_IN):
            cells[0] = next(iter(users))
        lines.append(f"| `{name}` | {'; '.join(cells)} | {meanings[name]} |")
    return "\n".join(lines) + "\n"


def shown(value: object) -> str:
    return f"`{json.dumps(value)}`"


if __name__ == "__main__":
    Path(__file__).with_name("settings.md").write_text(page(), encoding="utf-8")

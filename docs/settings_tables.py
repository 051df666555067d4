"""The tables of settings.md, from the settings' own definitions.

A topic names its settings in its marker. All others are listed under the agents that have them.
"""

import json
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import ecmem
from docs.figures import table
from ecmem.agents.table import BUILT_IN, MAIN_SETTINGS
from ecmem.runs.config import RunConfig

DEFAULT_AGENTS = ("em-td3", "em-dqn")
PAGE = Path(__file__).with_name("settings.md")


class Setting(NamedTuple):
    name: str
    meaning: str
    defaults: dict[str, str]  # as Markdown, by agent


def main_settings(_: str) -> str:
    rows = [("setting", *(f"`{agent}`" for agent in DEFAULT_AGENTS), "meaning")]
    for setting in map(_named, MAIN_SETTINGS):
        defaults = [setting.defaults.get(agent, "") for agent in DEFAULT_AGENTS]
        rows.append((f"`{setting.name}`", *defaults, setting.meaning))
    return table(rows)


def of_a_topic(names: str) -> str:
    rows = [("setting", "default", "meaning")]
    for setting in map(_named, names.split()):
        rows.append((f"`{setting.name}`", _default(setting), setting.meaning))
    return table(rows)


def of_particular_agents(_: str) -> str:
    markers = re.findall(r"<!-- settings (.*?) -->", PAGE.read_text(encoding="utf-8"))
    listed = [_named(name) for names in markers for name in names.split()]
    rows = [("setting", "default", "meaning")]
    for setting in _all():
        if setting not in listed:
            rows.append((f"`{setting.name}`", _default(setting), setting.meaning))
    return table(rows)


@cache
def _all() -> list[Setting]:
    """Every setting, in the order of the agents. One name may have several meanings."""
    defaults = defaultdict(dict)
    for agent in BUILT_IN:
        for row in RunConfig().documented() + ecmem.list_agents(agent):
            defaults[row["name"], row["meaning"]][agent] = f"`{json.dumps(row['default'])}`"
    return [Setting(name, meaning, values) for (name, meaning), values in defaults.items()]


def _named(name: str) -> Setting:
    """That setting, in the meaning that it has for the first agent to have it."""
    return {setting.name: setting for setting in reversed(_all())}[name]


def _default(setting: Setting) -> str:
    """The default agents' values; or if neither has the setting, those of the agents that do."""
    owners = [agent for agent in DEFAULT_AGENTS if agent in setting.defaults]
    by_value = defaultdict(list)
    for agent in owners or setting.defaults:
        by_value[setting.defaults[agent]].append(agent)
    if len(owners) == len(DEFAULT_AGENTS) and len(by_value) == 1:
        return next(iter(by_value))
    return "; ".join(f"{value} ({', '.join(agents)})" for value, agents in by_value.items())

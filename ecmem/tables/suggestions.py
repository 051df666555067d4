"""A first guess at `columns`, for a table that has none of the usual names."""

import json
import re
import shlex
from typing import NamedTuple

import numpy as np

from ecmem.core.errors import InputError
from ecmem.tables.columns import NOT_A_NUMBER, Column
from ecmem.tables.features import holds_dates
from ecmem.tables.sheets import Sheet
from ecmem.tables.texts import TRUTHS, says_no_value

_MAX_OBS = 30
_MAX_KINDS = 12  # values of a column that is a category, such as a job, and no id
_ANY = r"(.*[\W_])?"  # words before the one that tells
_ID = r"([\W_]?(id|no|nr|number))?"
_PATTERNS = {
    "episode": rf"id|{_ANY}(patient|customer|user|session|case|job|episode|subject){_ID}",
    "time": rf"{_ANY}(time|timestamp|date|day|week|month|year|step|visit){_ID}",
    "action_prob": r"((action|treatment)[_ ])?(prob|probability|propensity|chance)([_ ]score)?",
    "action": rf"{_ANY}(action|treat(ed|ment)?|drug|dose|offer|item|decision|arm|choice){_ID}",
    "outcome": rf"{_ANY}(outcome|reward|cured|success|bought|(conver|surviv|click)[a-z]*|revenue)",
}
_AN_ID = rf"{_ANY}id|seqn|rownames|index|unnamed: 0"
_A_COST = rf"{_ANY}(costs?|died|dead|death|(churn|default|cancel|relaps|readmi)[a-z]*)([\W_].*)?"


class Suggestion(NamedTuple):
    """A value for --columns to start from, and what its user should check in it."""

    columns: str
    doubts: list[str]

    @property
    def flag(self) -> str:
        return f"--columns {shlex.quote(self.columns)}"


class UnnamedColumnsError(InputError):
    """A table has none of the usual names, and its user gave no `columns`."""

    suggestion: Suggestion


def suggestion(sheet: Sheet) -> Suggestion:
    """Its `obs` leave out whatever only numbers the rows, and what seems to follow the action."""
    names = [name for name in sheet.header if name and sheet.header.count(name) == 1]
    roles = _roles_by_name(sheet, names)
    free = [name for name in names if name not in roles.values()]
    obs = [name for name in free if not _is_an_id(sheet.column(name))]
    later = _after_the_action(names, obs, roles.get("action"))
    doubts = []

    candidates = later
    if not later and len(obs) > 1 and obs[-1] == names[-1]:
        candidates = obs[-1:]
    results = [name for name in candidates if _is_a_result(sheet.column(name))]
    if results and "outcome" not in roles:
        result = results[-1]
        role = "final_cost" if _matches(_A_COST, result) else "outcome"
        roles[role] = result
        better = "less" if role == "final_cost" else "more"
        doubts.append(f"{result} is taken as the {role} by its place, so {better} of it is better")

    obs = [name for name in obs if name not in roles.values()]
    left_out = [name for name in obs if name in later or _matches(_PATTERNS["outcome"], name)]
    if left_out:
        shown = ", ".join(left_out)
        doubts.append(f"add these to obs only if they were known before the action: {shown:.200}")
    inputs = [_as_typed(name) for name in obs if name not in left_out]
    typed = {"obs": f"[{', '.join(inputs[:_MAX_OBS])}]", "action": "NAME"}
    typed |= {role: _as_typed(name) for role, name in roles.items()}
    if not roles.keys() & {"outcome", "final_cost"}:
        typed["outcome"] = "NAME"
    columns = ", ".join(f"{role}: {text}" for role, text in typed.items())
    return Suggestion(f"{{{columns}}}", doubts)


def _roles_by_name(sheet: Sheet, names: list[str]) -> dict[str, str]:
    """The first column whose name tells each role."""
    roles: dict[str, str] = {}
    for role, pattern in _PATTERNS.items():
        found = [name for name in names if _matches(pattern, name) and name not in roles.values()]
        if role == "episode":
            found = [name for name in found if _groups_rows(sheet.column(name))]
            found += [name for name in names[:1] if _names_runs_of_rows(sheet.column(name))]
        if role == "time":
            found = [name for name in found if "episode" in roles and _is_time(sheet.column(name))]
        if found:
            roles[role] = found[0]
    return roles


def _after_the_action(names: list[str], obs: list[str], action: str | None) -> list[str]:
    """Those of `obs` to the action's right, if no more than half are: the order is then time's."""
    if action is None:
        return []
    later = [name for name in obs if names.index(name) > names.index(action)]
    return later if len(later) <= len(obs) / 2 else []


def _is_a_result(column: Column) -> bool:
    """Whether it holds numbers, or yes and no."""
    texts = [text for text in column.distinct[1] if not says_no_value(text)]
    if all(text.lower() in TRUTHS for text in texts):
        return True
    return not (column.amounts[1] == NOT_A_NUMBER).any()


def _matches(pattern: str, name: str) -> bool:
    """A name is matched as words: visitDate ends in date, and month4BMI does not in month."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()
    return bool(re.fullmatch(pattern, words))


def _is_unique(column: Column) -> bool:
    return len(column.distinct[1]) == len(column)


def _groups_rows(column: Column) -> bool:
    """Whether its values repeat, and are not a few words that take turns, as a category's do."""
    codes, texts = column.distinct
    are_few_words = len(texts) <= _MAX_KINDS and not re.search(r"\d", "".join(texts))
    take_turns = np.count_nonzero(np.diff(codes)) > 2 * len(texts)
    return not (_is_unique(column) or (are_few_words and take_turns))


def _names_runs_of_rows(column: Column) -> bool:
    """Whether it has many labels such as F-1017, each on a few rows that follow one another."""
    codes, texts = column.distinct
    runs = np.count_nonzero(np.diff(codes)) + 1
    if not _MAX_KINDS < len(texts) == runs <= len(column) / 2:
        return False
    return not holds_dates(column) and bool((column.amounts[1] == NOT_A_NUMBER).all())


def _is_time(column: Column) -> bool:
    return holds_dates(column) or not (np.nan_to_num(column.amounts[0]) % 1).any()


def _is_an_id(column: Column) -> bool:
    if _matches(_AN_ID, column.name):
        return True
    if len(column) < 10 or not _is_unique(column) or holds_dates(column) or column.holds_lists():
        return False
    values = column.amounts[0]
    return bool(np.isnan(values).all() or (np.diff(values) == 1).all())


def _as_typed(name: str) -> str:
    return name if name.isidentifier() else json.dumps(name, ensure_ascii=False)

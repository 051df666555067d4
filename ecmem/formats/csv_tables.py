"""A CSV file with a row for each step, as pandas or a spreadsheet saves it."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.core.spreadsheets import Sheet, read_sheet
from ecmem.formats.keys import KNOWN, NAMES, NO_PART

_VECTORS = [name for role in ("obs", "next_obs", "action") for name in NAMES[role]]
_VECTOR = "|".join(sorted(_VECTORS, key=len, reverse=True))  # obs_next_0 is not a part of obs
_PART = rf"({_VECTOR})[_./\[](?!(?:{NO_PART})$)(.+?)\]?"
_NUMBERED = rf"({'|'.join(x for x in _VECTORS if x != 'obs2')})(\d+)"


def read(path: Path, notes: list[str]) -> dict[str, Any]:
    """Its table. Columns such as obs_0, obs_1 or obs_x, obs_y are one vector."""
    sheet = read_sheet(path, [*NAMES["reward"], *NAMES["action"], *NAMES["obs"], _NUMBERED, _PART])
    vectors: dict[str, dict[str, str]] = {}
    names = [name.lower() for name in sheet.header if name]
    for name in names:
        match = re.fullmatch(_NUMBERED, name) or re.fullmatch(_PART, name)
        if match and (name not in KNOWN or f"{match[1]}0" in names) and match[1] not in names:
            vectors.setdefault(match[1], {})[match[2]] = name
    parts = [name for vector in vectors.values() for name in vector.values()]
    own = [name for name in names if name in KNOWN and name not in parts]
    if not any(name in NAMES["obs"] for name in (*own, *vectors)):
        raise InputError(
            f"{path} has no column of observations; name them obs_0, obs_1 and so on, or put "
            f"obs_ before each of their names. Its columns are {', '.join(names):.200}"
        )
    if not sheet.lines:
        raise InputError(f"{path} holds no steps")

    table: dict[str, Any] = dict.fromkeys(name for name in names if name not in (*own, *parts))
    table |= {name: np.array(sheet.text(name)) for name in own if name in NAMES["episode"]}
    table |= {name: _lists(sheet, name) for name in own if sheet.text(name)[0].startswith("[")}
    numbers = sheet.numbers([name for name in (*own, *parts) if name not in table])
    for name, values in numbers.items():
        for line in np.array(list(sheet.lines))[np.isnan(values)]:
            raise InputError(f"{path}, line {line}: {name} is empty; fill it, or remove the line")
    table |= {name: _narrowed(numbers[name]) for name in own if name not in table}
    first = next((vector for name, vector in vectors.items() if name in NAMES["obs"]), {})
    for name, vector in vectors.items():
        order = list(
            first if name in NAMES["next_obs"] and vector.keys() == first.keys() else vector
        )
        order = sorted(order, key=int) if all(map(str.isdigit, order)) else order
        table[name] = np.stack([numbers[vector[key]] for key in order], axis=1)
        if not all(map(str.isdigit, order)) or not vector[order[0]].startswith(f"{name}_"):
            notes.append(
                f"{', '.join(map(vector.__getitem__, order)):.200} are taken as one {name}"
            )
    return table


def _lists(sheet: Sheet, name: str) -> ndarray:
    """Cells such as [0.1, 0.2], or as NumPy prints them."""
    rows: list[list[float]] = []
    for line, cell in zip(sheet.lines, sheet.text(name), strict=True):
        try:
            rows.append(list(map(float, re.split(r",\s*|\s+", cell.strip("[] \n")))))
            if len(rows[-1]) != len(rows[0]):
                raise ValueError
        except ValueError:
            raise InputError(
                f"{sheet.path}, line {line}: {name} is {cell!r:.60}; write a flat list of numbers, "
                "as long in each row"
            ) from None
    return np.array(rows)


def _narrowed(values: ndarray) -> ndarray:
    whole = np.all(values % 1 == 0) and np.abs(values).max() < 2**53
    return values.astype(np.int64) if whole else values

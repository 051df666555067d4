"""progress.csv: a row for each evaluation."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy import ndarray

from ecmem.errors import InputError, hint
from ecmem.spreadsheets import key_of, read_sheet, write_sheet

Row = dict[str, float]

COLUMNS = ("step", "episodes", "updates", "seconds", "eval_return")
_COUNTS = COLUMNS[:3]


def write_progress(path: Path, rows: Sequence[Row]) -> None:
    write_sheet(path, rows, COLUMNS)


def find_column(name: str, known: Iterable[str]) -> str | None:
    """The column that a name stands for, as `success` does for `eval_info_is_success`."""
    by_key = {key_of(column): column for column in known}
    name = key_of(name)
    success = name.removeprefix("eval_") in ("success", "success_rate", "is_success")
    stems = [name, *["is_success", "success"] * success]
    guesses = (f"{prefix}{stem}" for stem in stems for prefix in ("", "eval_", "eval_info_"))
    return next((by_key[guess] for guess in guesses if guess in by_key), None)


def column_named(name: str, known: Iterable[str], owner: object) -> str:
    if (found := find_column(name, known := list(known))) is None:
        raise InputError(f"{owner} has no column {name!r}; {hint(name, known)}")
    return found


def columns_of(path: Path) -> list[str]:
    return read_sheet(path, ["step"]).header


def read_progress(path: Path, names: Sequence[str] | None = None) -> dict[str, ndarray]:
    """Those columns, or all, in step order, with NaN for an empty cell."""
    sheet = read_sheet(path, ["step"])
    if names is None:
        names = [x.lower() if x.lower() in COLUMNS else x for x in sheet.header if x]
    columns = sheet.numbers(["step", *names], COLUMNS, _COUNTS)
    order = np.argsort(columns["step"], kind="stable")
    return {name: columns[name][order] for name in names}

"""progress.csv, written plainly and read however a spreadsheet has saved it since."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy import ndarray

from ecmem.errors import InputError, hint
from ecmem.files import read_text, write_text

Row = dict[str, float]

COLUMNS = ("step", "episodes", "updates", "seconds", "eval_return")
_COUNTS = COLUMNS[:3]


def write_progress(path: Path, rows: Sequence[Row]) -> None:
    names = dict.fromkeys([*COLUMNS, *(name for row in rows for name in row)])
    text = io.StringIO()
    writer = csv.DictWriter(text, names, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    write_text(path, text.getvalue())


def has_column(path: Path, name: str) -> bool:
    return name.lower() in _table(path)[1]


def read_progress(path: Path, names: Sequence[str]) -> dict[str, ndarray]:
    """Those columns, in step order, with NaN for an empty cell."""
    delimiter, header, lines = _table(path)
    for name in names:
        if header.count(name.lower()) != 1:
            fault = f"; {hint(name, header)}" if name.lower() not in header else " of its own"
            raise InputError(f"{path} has no column {name!r}{fault}")
    # Every column of ours helps to tell which mark is the decimal one.
    ours = {
        name: header.index(name.lower()) for name in (*COLUMNS, *names) if name.lower() in header
    }
    readings, errors = [], []
    for decimal in ".,":
        try:
            readings.append({name: _column(name, at, lines, decimal) for name, at in ours.items()})
        except InputError as error:
            errors.append(error)
    if not readings:
        raise InputError(f"{path}, {errors[0]}")
    for name in names if len(readings) == 2 and delimiter != "," else ():
        if not np.array_equal(readings[0][name], readings[1][name], equal_nan=True):
            raise InputError(
                f"{path}: the marks in {name!r} could be decimal or thousands marks; "
                "save it with commas between cells and points in numbers"
            )
    order = np.argsort(readings[0]["step"], kind="stable")
    return {name: readings[0][name][order] for name in names}


def _table(path: Path) -> tuple[str, list[str], dict[int, list[str]]]:
    """The delimiter, the header, and the cells of each line below it that has any."""
    text = read_text(path)
    for delimiter in ",;\t|":
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        for top, cells in enumerate(rows):
            header = [re.sub(r"\s+", "_", cell.strip().lower()) for cell in cells]
            if "step" in header and len(header) > 1:
                below = enumerate(rows[top + 1 :], start=top + 2)
                lines = {n: row for n, row in below if "".join(row).strip() and row != cells}
                for number, row in lines.items():
                    if "".join(row[len(header) :]).strip():
                        raise InputError(f"{path}, line {number}: more cells than the header has")
                return delimiter, header, lines
    raise InputError(f"{path} has no header line with a column 'step'; it is not a run's progress")


def _column(name: str, index: int, lines: Mapping[int, list[str]], decimal: str) -> ndarray:
    marks = "," if decimal == "." else "."
    group = rf"[{marks}\s'\N{{RIGHT SINGLE QUOTATION MARK}}]"
    number = rf"[-+]?([1-9]\d{{0,2}}({group}\d{{3}})+|\d*)([{decimal}]\d*)?(e[-+]?\d+)?|nan|-?inf"
    values = []
    for line, cells in lines.items():
        cell = "".join(cells[index : index + 1]).strip().replace("\N{MINUS SIGN}", "-").lower()
        try:
            value = float(re.sub(group, "", cell).replace(",", ".") or math.nan)
            if not re.fullmatch(number, cell) or (name in _COUNTS and not value.is_integer()):
                raise ValueError
        except ValueError:
            raise InputError(
                f"line {line}: {name} is {cell!r}; write a plain number, or remove the line"
            ) from None
        values.append(value)
    return np.array(values, float)

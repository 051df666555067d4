"""CSV files, written plainly and read however a spreadsheet has saved them."""

import csv
import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError, hint
from ecmem.core.files import read_text, write_text

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_TRUTH = {"true": "1", "false": "0"}


def write_sheet(path: Path, rows: Sequence[Mapping[str, Any]], first: Sequence[str] = ()) -> None:
    """The columns are `first`, then the rows' other keys. Text is kept from being a formula."""
    names = list(dict.fromkeys([*first, *(name for row in rows for name in row)]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, names))
    writer.writerows([_inert(row.get(name)) for name in names] for row in rows)
    write_text(path, text.getvalue())


@dataclass
class Sheet:
    """A table's cells. Names match whatever their letter case, with spaces for underscores."""

    path: Path
    delimiter: str
    header: list[str]
    lines: dict[int, list[str]]  # by line number

    def __contains__(self, name: str) -> bool:
        return key_of(name) in map(key_of, self.header)

    def text(self, name: str) -> list[str]:
        keys = list(map(key_of, self.header))
        if keys.count(key_of(name)) != 1:
            fault = " of its own" if name in self else f"; {hint(name, self.header)}"
            raise InputError(f"{self.path} has no column {name!r}{fault}")
        index = keys.index(key_of(name))
        return [_plain("".join(cells[index : index + 1])) for cells in self.lines.values()]

    def numbers(
        self, names: Sequence[str], witnesses: Sequence[str] = (), whole: Collection[str] = ()
    ) -> dict[str, ndarray]:
        """Those columns, with NaN for an empty cell.

        They, and any `witnesses`, tell which mark is the decimal one. Those in `whole` are counts.
        """
        cells = {name: self.text(name) for name in (*names, *filter(self.__contains__, witnesses))}
        readings, errors = [], []
        for decimal in ".,":
            try:
                readings.append({k: self._column(k, cells[k], decimal, k in whole) for k in cells})
            except InputError as error:
                errors.append(error)
        if not readings:
            raise errors[0]
        for name in names if len(readings) == 2 and self.delimiter != "," else ():
            if not np.array_equal(readings[0][name], readings[1][name], equal_nan=True):
                raise InputError(
                    f"{self.path}: the marks in {name!r} could be decimal or thousands marks; "
                    "save it with commas between cells and points in numbers"
                )
        return {name: readings[0][name] for name in names}

    def _column(self, name: str, cells: list[str], decimal: str, whole: bool) -> ndarray:
        marks = "," if decimal == "." else "."
        group = re.compile(rf"[{marks}\s'\N{{RIGHT SINGLE QUOTATION MARK}}]")
        digits = rf"[1-9]\d{{0,2}}({group.pattern}\d{{3}})+|\d*"
        number = re.compile(rf"[-+]?({digits})([{decimal}]\d*)?(e[-+]?\d+)?|nan|-?inf")
        values = []
        for line, typed in zip(self.lines, cells, strict=True):
            cell = typed.replace("\N{MINUS SIGN}", "-").lower()
            cell = _TRUTH.get(cell, cell)
            try:
                value = float(group.sub("", cell).replace(",", ".") or math.nan)
                if not number.fullmatch(cell) or (whole and not value.is_integer()):
                    raise ValueError
            except ValueError:
                raise InputError(
                    f"{self.path}, line {line}: {name} is {typed!r:.60}; "
                    "write a plain number, or remove the line"
                ) from None
            values.append(value)
        return np.array(values, float)


def read_sheet(path: Path, landmarks: Sequence[str]) -> Sheet:
    """The table below the first line that has a cell which matches one of those patterns."""
    text, landmark = read_text(path), re.compile("|".join(landmarks))
    for delimiter in ",;\t|":
        try:
            rows = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        for top, cells in enumerate(rows):
            header = [re.sub(r"\s+", "_", _plain(cell)) for cell in cells]
            if sum(map(bool, header)) > 1 and any(landmark.fullmatch(key_of(x)) for x in header):
                below = enumerate(rows[top + 1 :], start=top + 2)
                lines = {n: row for n, row in below if "".join(row).strip() and row != cells}
                for number, row in lines.items():
                    if "".join(row[len(header) :]).strip():
                        raise InputError(f"{path}, line {number}: more cells than the header has")
                return Sheet(path, delimiter, header, lines)
    raise NoHeaderError(f"{path} has no header line with a column {landmarks[0]!r}")


class NoHeaderError(InputError):
    """The file is not the kind of table that was sought."""


def key_of(name: str) -> str:
    return re.sub(r"\s+", "_", name.strip().lower())


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _plain(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell

"""A table's cells by their columns' names: of one file or frame, or of several in a row."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError, hint
from ecmem.tables.columns import Column, Origin, Piece, joined
from ecmem.tables.numerals import Numerals
from ecmem.tables.texts import key_of, text_of

if TYPE_CHECKING:
    from pandas import DataFrame, Series


class Sheet:
    """The cells of one file or frame, as an array [N] for each name of the header.

    Names match whatever their letter case, and with spaces for underscores.
    """

    def __init__(self, header: Sequence[str], cells: Sequence[ndarray], origin: Origin) -> None:
        self.header = list(header)
        self.cells = list(cells)
        self.origin = origin
        self._places = defaultdict(list)
        for place, name in enumerate(header):
            self._places[key_of(name)].append(place)

    def __contains__(self, name: str) -> bool:
        return key_of(name) in self._places

    def __len__(self) -> int:
        return len(self.origin.lines)

    def fault(self, row: int | np.integer, text: str) -> InputError:
        return self.origin.fault(int(row), text)

    def place_of(self, name: str) -> int:
        """A column's index. Letter case counts only between names that differ in nothing else."""
        source = self.origin.source
        if name not in self:
            raise InputError(f"{source} has no column {name!r}; {hint(name, self.header)}")
        places = self._places[key_of(name)]
        if len(places) > 1:
            places = [place for place in places if self.header[place] == name]
        if len(places) != 1:
            raise InputError(f"{source} has several columns named {name!r}; rename the others")
        return places[0]

    def column(self, name: str) -> Column:
        return Column([Piece(name, self.cells[self.place_of(name)], self.origin)])

    def numbers(self, name: str) -> ndarray:
        """[N], with NaN for an empty cell."""
        return self.column(name).numbers()

    def text(self, name: str) -> list[str]:
        codes, texts = self.column(name).distinct
        return [texts[code] for code in codes]

    def only(self, rows: ndarray) -> "Sheet":
        """A sheet of those rows."""
        origin = self.origin._replace(lines=self.origin.lines[rows])
        return Sheet(self.header, [cells[rows] for cells in self.cells], origin)

    def following(self, numerals: Mapping[str, Numerals]) -> "Sheet":
        """A sheet whose doubtful numbers are read by an earlier table's `numerals`."""
        return Sheet(self.header, self.cells, self.origin._replace(numerals=numerals))

    def with_column(self, name: str, cells: ndarray) -> "Sheet":
        """A sheet with those cells under that name, in place of any that were there."""
        if name not in self:
            return Sheet([*self.header, name], [*self.cells, cells], self.origin)
        columns = list(self.cells)
        columns[self.place_of(name)] = cells
        return Sheet(self.header, columns, self.origin)


class Table:
    """The rows of one or more sheets, in order. Each sheet may order its columns as it likes."""

    def __init__(self, sheets: Sequence[Sheet]) -> None:
        self.sheets = list(sheets)
        self.source = ", ".join(str(sheet.origin.source) for sheet in sheets)
        self._columns: dict[str, Column] = {}

    def __contains__(self, name: str) -> bool:
        return all(name in sheet for sheet in self.sheets)

    def __len__(self) -> int:
        return sum(map(len, self.sheets))

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            self._columns[name] = joined([sheet.column(name) for sheet in self.sheets])
        return self._columns[name]

    def sheet_numbers(self) -> ndarray:
        """Which sheet each row [N] is from."""
        return np.repeat(np.arange(len(self.sheets)), [len(sheet) for sheet in self.sheets])

    def place(self, row: int) -> str:
        """A row's file and line, in words."""
        sheet, row = self._in_its_sheet(row)
        return f"{sheet.origin.source}, {sheet.origin.unit} {sheet.origin.lines[row]}"

    def texts_at(self, row: int) -> dict[str, list[str]]:
        """All of a row's cells, by `key_of` their names. Several columns may share a name."""
        sheet, row = self._in_its_sheet(row)
        texts = defaultdict(list)
        for name, cells in zip(sheet.header, sheet.cells, strict=True):
            texts[key_of(name)].append(text_of(cells[row]))
        return dict(texts)

    def _in_its_sheet(self, row: int) -> tuple[Sheet, int]:
        for sheet in self.sheets:
            if row < len(sheet):
                break
            row -= len(sheet)
        return sheet, row


def is_frame(data: object) -> bool:
    """Whether it is a data frame, of pandas or of Polars."""
    return hasattr(data, "columns") and hasattr(data, "dtypes")


def as_pandas(frame: Any) -> "DataFrame":
    """A frame of pandas, as it is, or of Polars."""
    import pandas as pd  # slow to load

    if isinstance(frame, pd.DataFrame):
        return frame
    columns = {}
    for name in frame.columns:
        column = frame[name]
        cells = column.to_numpy()
        if cells.ndim > 1 or (column.dtype.is_integer() and column.null_count()):
            cells = pd.Series(column.to_list(), dtype=object)  # floats would round long ids
        columns[name] = cells
    return pd.DataFrame(columns)


def sheet_of_frame(frame: Any, source: object = "the frame") -> Sheet:
    """Its rows are numbered from 0. The named levels of an index are columns too."""
    frame = as_pandas(frame)
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    header = [str(name) for name in frame.columns]
    cells = [cells_of(column) for _, column in frame.items()]
    return Sheet(header, cells, Origin(source, np.arange(len(frame))))


def sheet_of_row(row: "Mapping[Any, object] | Series") -> Sheet:
    """A sheet of one row, from its cells by name."""
    header = []
    cells = []
    for name, cell in row.items():
        header.append(str(name))
        cells.append(_one_cell(cell))
    return Sheet(header, cells, Origin("the observation", np.zeros(1, int)))


def cells_of(column: "Series") -> ndarray:
    """[N] of numbers, of NumPy's dates in UTC or durations, or else of objects."""
    if isinstance(column.dtype, np.dtype):
        return column.to_numpy()
    if column.dtype.kind == "M":
        return column.to_numpy("datetime64[us]")
    if column.dtype.kind == "f":
        return column.to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "biu" and not column.hasnans:
        return np.array(column.tolist())
    return column.astype(object).to_numpy(na_value=None)


def _one_cell(cell: object) -> ndarray:
    if isinstance(cell, timedelta):
        return np.array([cell], "timedelta64[us]")
    if isinstance(cell, int | float | np.number | np.datetime64):
        return np.array([cell])
    cells = np.empty(1, object)
    cells[0] = cell
    return cells

"""A column of cells, read as texts, numbers, dates or lists."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.tables import dates
from ecmem.tables.numerals import Numerals, other_mark
from ecmem.tables.texts import (
    MISSING,
    Amount,
    amount_of,
    is_symbol,
    key_of,
    list_of,
    says_no_value,
    text_of,
    truth_of,
)

NOT_A_NUMBER = "?"  # in place of a unit

_PLAIN_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?")  # which NumPy reads quickly


class Origin(NamedTuple):
    """Where some rows come from. With no `decimal`, either mark may be the decimal mark."""

    source: object
    lines: ndarray  # [N], each row's number there
    unit: str = "row"
    decimal: str | None = "."
    numerals: Mapping[str, Numerals] = {}  # of an earlier table's columns, by `key_of` their names

    @property
    def is_text_file(self) -> bool:
        return self.unit == "line"

    def fault(self, row: int, text: str) -> InputError:
        return InputError(f"{self.source}, {self.unit} {self.lines[row]}: {text}")


@dataclass(frozen=True)
class Piece:
    """The cells [N] of one column in one file."""

    name: str
    cells: ndarray
    origin: Origin

    @cached_property
    def distinct(self) -> tuple[ndarray, list[str]]:
        """Each row's index [N] among the different cells, and their texts."""
        import pandas as pd  # slow to load

        cells = self.cells
        if cells.ndim > 1 or any(isinstance(cell, list | dict | ndarray) for cell in cells[:50]):
            cells = np.array([None if cell is None else str(cell) for cell in cells], object)
        codes, values = pd.factorize(cells)
        texts = [text_of(value) for value in values]
        if (codes < 0).any():
            texts.append("")  # which the code -1 picks
        return codes, texts

    @cached_property
    def readings(self) -> tuple[list[Amount | None], str | None]:
        """The amount in each of its different texts, and the decimal mark that they are read by."""
        return _read_with_either_mark(self, self.distinct[1])


class Column:
    """The cells under one name, in one file or in several. Its arrays have an entry a row."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self.pieces = list(pieces)
        self.name = pieces[0].name
        self._days: dict[bool, ndarray] = {}  # by whether the day comes first

    def __len__(self) -> int:
        return sum(len(piece.cells) for piece in self.pieces)

    def fault(self, row: int, text: str) -> InputError:
        """An error that names the row's file and line, and the column. `text` follows its name."""
        for piece in self.pieces:
            if row < len(piece.cells):
                break
            row -= len(piece.cells)
        return piece.origin.fault(row, f"{piece.name} {text}")

    def require(self, good: ndarray, advice: str) -> None:
        """Refuse the first row that is not `good` [N], and show its cell."""
        if good.all():
            return
        row = int(np.argmin(good))
        text = self.text_at(row)
        shown = repr(text[:60]) if text else "empty"
        raise self.fault(row, f"is {shown}; {advice}")

    def only(self, chosen: ndarray) -> "Column":
        """A column of the rows that are `chosen` [N]."""
        if chosen.all():
            return self
        ends = np.cumsum([len(piece.cells) for piece in self.pieces])
        pieces = []
        for piece, rows in zip(self.pieces, np.split(chosen, ends[:-1]), strict=True):
            origin = piece.origin._replace(lines=piece.origin.lines[rows])
            pieces.append(Piece(piece.name, piece.cells[rows], origin))
        return Column(pieces)

    def holds(self, kinds: str) -> bool:
        """Whether all its cells have one of NumPy's `kinds` of type."""
        return all(piece.cells.dtype.kind in kinds for piece in self.pieces)

    @cached_property
    def distinct(self) -> tuple[ndarray, list[str]]:
        """Each row's index [N] among the different texts, and those texts. An empty cell is ""."""
        indices: dict[str, int] = {}
        codes = []
        for piece in self.pieces:
            own_codes, texts = piece.distinct
            shared = [indices.setdefault(text, len(indices)) for text in texts]
            codes.append(np.array(shared, int)[own_codes])
        return np.concatenate(codes), list(indices)

    def text_at(self, row: int) -> str:
        codes, texts = self.distinct
        return texts[codes[row]]

    def empty(self) -> ndarray:
        """Which cells [N] are empty, or say NA."""
        codes, texts = self.distinct
        return np.array([text in MISSING for text in texts], bool)[codes]

    @cached_property
    def amounts(self) -> tuple[ndarray, ndarray]:
        """Values [N], with NaN where there is none, and units [N], or `NOT_A_NUMBER` for words."""
        values, units = zip(*map(_amounts, self.pieces), strict=True)
        return np.concatenate(values), np.concatenate(units)

    @cached_property
    def unit(self) -> str:
        """The unit or currency that is written most often beside its numbers, or ""."""
        if self.holds("biuf"):
            return ""
        units = self.amounts[1]
        written = units[(units != "") & (units != NOT_A_NUMBER)]
        if not len(written):
            return ""
        return str(Counter(written).most_common(1)[0][0])

    def numerals(self) -> Numerals | None:
        """How it writes numbers, or None if it has none."""
        marks = [mark for mark in map(decimal_of, self.pieces) if mark]
        values = self.numbers() if self.holds("biuf") else self.amounts[0]
        return Numerals.fit(marks[0] if marks else None, values)

    def numbers(self) -> ndarray:
        """[N], with NaN for an empty cell, and 1 or 0 for yes or no."""
        if self.holds("biuf"):
            return np.concatenate([piece.cells for piece in self.pieces], dtype=float)
        values, units = self.amounts
        words = units == NOT_A_NUMBER
        if words.any():
            codes, texts = self.distinct
            values = np.where(words, np.array([truth_of(text) for text in texts])[codes], values)
            self.require(~words | ~np.isnan(values), "write a plain number, or remove the row")
        if self.unit:
            bare = (units == "") & (is_symbol(self.unit) | (values == 0))
            if self.unit == "%":
                bare &= np.abs(values) <= 1
            alike = (units == self.unit) | bare | words | np.isnan(values)
            self.require(alike, f"other cells are in {self.unit}, so write it in {self.unit} too")
        return values

    def days(self, day_first: bool) -> ndarray:
        """Days since 1970 [N], or a duration's days, with NaN for an empty cell."""
        if day_first in self._days:
            return self._days[day_first]
        days = np.concatenate([_days(piece, day_first) for piece in self.pieces])
        if not self.holds("mM"):
            codes, texts = self.distinct
            empty = np.array([says_no_value(text) for text in texts], bool)[codes]
            advice = "write a date with the year first, as in 2024-03-31 14:00"
            self.require(empty | ~np.isnan(days), advice)
        self._days[day_first] = days
        return days

    def day_comes_first(self) -> bool | None:
        """Whether its dates begin with the day; None if none of them shows it."""
        if self.holds("biufmM"):
            return None
        return dates.day_comes_first(self.distinct[1])

    def holds_lists(self) -> bool:
        if self.holds("biufmM") and self.pieces[0].cells.ndim == 1:
            return False
        cells = [cell for piece in self.pieces for cell in piece.cells[:50]]
        filled = [cell for cell in cells if isinstance(cell, str | list | tuple | ndarray)]
        return sum(list_of(cell) is not None for cell in filled) > len(filled) / 2

    def lists(self) -> ndarray:
        """[N, ...] of cells that hold lists of numbers, with NaN for an empty cell."""
        cells = [cell for piece in self.pieces for cell in piece.cells]
        arrays = [list_of(cell) for cell in cells]
        shape = next((array.shape for array in arrays if array is not None), ())
        rows = np.full((len(cells), *shape), np.nan)
        for row, array in enumerate(arrays):
            if array is not None and array.size == rows[row].size:
                rows[row] = array.reshape(shape)
            elif cells[row] is not None and text_of(cells[row]) not in MISSING:
                advice = "write a list of numbers, of the same shape in each row"
                raise self.fault(row, f"is {cells[row]!r:.60}; {advice}")
        return rows

    def values(self) -> ndarray:
        """Its `lists` if it holds lists, or else its `numbers`. None may be infinite."""
        values = self.lists() if self.holds_lists() else self.numbers()
        self.require(~any_in_row(np.isinf(values)), "write a finite number, or leave it empty")
        return values


def joined(columns: Sequence[Column]) -> Column:
    """One column of their rows, in order."""
    if len(columns) == 1:
        return columns[0]
    return Column([piece for column in columns for piece in column.pieces])


def any_in_row(flags: ndarray) -> ndarray:
    """[N] of flags [N, ...]."""
    return np.asarray(flags.any(axis=tuple(range(1, flags.ndim))))


def decimal_of(piece: Piece) -> str | None:
    """The decimal mark that its cells are read by. With no mark in them it is their file's."""
    if piece.cells.dtype.kind not in "biufmM" and _has_marks(piece):
        return "." if _is_plain(piece) else piece.readings[1]
    return piece.origin.decimal if piece.origin.is_text_file else None


def _has_marks(piece: Piece) -> bool:
    return any(isinstance(cell, str) and ("." in cell or "," in cell) for cell in piece.cells)


def _is_plain(piece: Piece) -> bool:
    """Whether its texts are numbers as Python writes them, and no earlier table says otherwise."""
    earlier = piece.origin.numerals.get(key_of(piece.name))
    if piece.origin.decimal != "." or (earlier and earlier.decimal == ","):
        return False
    return all(map(_PLAIN_NUMBER.fullmatch, piece.distinct[1]))


def _amounts(piece: Piece) -> tuple[ndarray, ndarray]:
    if piece.cells.dtype.kind in "biuf":
        return piece.cells.astype(float), np.full(len(piece.cells), "", object)
    codes, texts = piece.distinct
    if _is_plain(piece):
        return np.array(texts, float)[codes], np.full(len(codes), "", object)
    readings, decimal = piece.readings
    amounts = []
    for text, reading in zip(texts, readings, strict=True):
        amounts.append(reading or Amount(np.nan, "" if says_no_value(text) else NOT_A_NUMBER))
    values = np.array([amount.value for amount in amounts], float)[codes]
    units = np.array([amount.unit for amount in amounts], object)[codes]
    if decimal == ",":  # a float among the texts has a point all the same
        are_floats = np.array([isinstance(cell, float) for cell in piece.cells], bool)
        values[are_floats] = piece.cells[are_floats]
        units[are_floats] = ""
    return values, units


def _read_with_either_mark(
    piece: Piece, texts: list[str]
) -> tuple[list[Amount | None], str | None]:
    """By the mark that makes amounts of more of the texts, or else as `_settled_mark` says."""
    usual = piece.origin.decimal
    mark = usual or "."
    other = other_mark(mark)
    readings = [amount_of(text, mark) for text in texts]
    unread = [text for text, reading in zip(texts, readings, strict=True) if reading is None]
    earlier = piece.origin.numerals.get(key_of(piece.name))
    may_differ = earlier is not None and _has_marks(piece)
    if usual and not may_differ and not any(other in text for text in unread):
        return readings, usual
    others = [amount_of(text, other) for text in texts]
    if others.count(None) < len(unread):
        return others, other
    if others.count(None) > len(unread):
        return readings, mark
    pairs = zip(texts, readings, others, strict=True)
    doubtful = [text for text, one, another in pairs if one and another and one != another]
    if doubtful and _settled_mark(piece, doubtful) == other:
        return others, other
    return readings, usual if readings == others else mark


def _settled_mark(piece: Piece, doubtful: list[str]) -> str:
    """The decimal mark of texts that either mark reads: by an earlier table, or by their own."""
    origin = piece.origin
    earlier = origin.numerals.get(key_of(piece.name))
    mark = origin.decimal
    if earlier:
        mark = earlier.decimal_in(doubtful, origin.decimal, origin.is_text_file)
    if mark is None:
        advice = "give it as numbers, and not as text"
        if origin.is_text_file:
            advice = "save it with commas between cells and points in numbers"
        raise InputError(
            f"{origin.source}: the marks in {piece.name!r} could be decimal or thousands marks, "
            f"as in {doubtful[0]}; {advice}"
        )
    return mark


def _days(piece: Piece, day_first: bool) -> ndarray:
    if piece.cells.dtype.kind in "mM":
        return dates.days_since_epoch(piece.cells)
    codes, texts = piece.distinct
    return dates.days_of(texts, day_first)[codes]

"""progress.csv: a row for each evaluation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy import ndarray

from ecmem.spreadsheets import read_sheet, write_sheet

Row = dict[str, float]

COLUMNS = ("step", "episodes", "updates", "seconds", "eval_return")
_COUNTS = COLUMNS[:3]


def write_progress(path: Path, rows: Sequence[Row]) -> None:
    write_sheet(path, rows, COLUMNS)


def has_column(path: Path, name: str) -> bool:
    return name in read_sheet(path, ["step"])


def read_progress(path: Path, names: Sequence[str] | None = None) -> dict[str, ndarray]:
    """Those columns, or all, in step order, with NaN for an empty cell."""
    sheet = read_sheet(path, ["step"])
    if names is None:
        names = [x.lower() if x.lower() in COLUMNS else x for x in sheet.header if x]
    columns = sheet.numbers(["step", *names], COLUMNS, _COUNTS)
    order = np.argsort(columns["step"], kind="stable")
    return {name: columns[name][order] for name in names}

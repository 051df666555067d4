"""progress.csv: a row for each evaluation."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError, hint
from ecmem.runs.sheets import as_written, read_exactly
from ecmem.tables.spreadsheets import write_sheet
from ecmem.tables.texts import key_of

Row = dict[str, float]

COLUMNS = ("step", "episodes", "updates", "seconds", "eval_return")
_COUNTS = COLUMNS[:3]


def write_progress(path: Path, rows: Sequence[Row]) -> None:
    write_sheet(path, rows, COLUMNS)


def find_column(name: str, known: Iterable[str]) -> str | None:
    """The column that a name stands for, as `success` does for `eval_info_is_success`."""
    columns = list(known)
    if name in columns:
        return name
    by_key = {key_of(column): column for column in columns}
    by_key |= {column: column for column in columns}  # r and R may be two keys of info
    stems = [name, as_written(name), key_of(name)]
    if key_of(name).removeprefix("eval_") in ("success", "success_rate", "is_success"):
        stems += ["is_success", "success"]
    guesses = (f"{prefix}{stem}" for stem in stems for prefix in ("", "eval_", "eval_info_"))
    return next((by_key[guess] for guess in guesses if guess in by_key), None)


def column_named(name: str, known: Iterable[str], owner: object) -> str:
    """As `find_column`, with an error that names the columns' `owner` if there is none."""
    columns = list(known)
    found = find_column(name, columns)
    if found is None:
        raise InputError(f"{owner} has no column {name!r}; {hint(name, columns)}")
    return found


def columns_of(path: Path) -> list[str]:
    return read_exactly(path, COLUMNS).header


def read_progress(path: Path, names: Sequence[str] | None = None) -> dict[str, ndarray]:
    """Those columns, or all, in step order, with NaN for an empty cell."""
    sheet = read_exactly(path, COLUMNS, counts=_COUNTS)
    if names is None:
        names = [x.lower() if x.lower() in COLUMNS else x for x in sheet.header if x]
    columns = {name: sheet.numbers(name) for name in ("step", *names)}
    for name in columns.keys() & _COUNTS:
        fractional = np.flatnonzero(columns[name] % 1 != 0)
        if len(fractional):
            row = fractional[0]
            typed = sheet.text(name)[row]
            raise sheet.fault(row, f"{name} is {typed!r}; write a whole number, or remove the line")
    order = np.argsort(columns["step"], kind="stable")
    return {name: columns[name][order] for name in names}


def add_to_row(path: Path, step: float, added: Row) -> None:
    """Put more numbers in the row of that step, and leave all else in the file as it is."""
    rows = rows_in(path)
    added = {as_written(name): value for name, value in added.items()}
    write_progress(path, [row | added if row["step"] == step else row for row in rows])


def with_logged(rows: Sequence[Row], path: Path) -> list[Row]:
    """A checkpoint's rows, with whatever the file has gained in them since."""
    try:
        written = {row["step"]: row for row in rows_in(path)}
    except (InputError, OSError):  # the checkpoint's rows will replace it
        written = {}
    own_names = {name for row in rows for name in row}
    # A spreadsheet that saved the file may have spelt them otherwise.
    spellings = {key_of(as_written(name)): name for name in own_names}
    merged = []
    for row in rows:
        gained = {
            name if name in own_names else spellings.get(key_of(name), name): value
            for name, value in written.get(row["step"], {}).items()
        }
        merged.append(row | gained | row)  # the row's own values, in its own order
    return merged


def interval_of(row: Row, episodes: int) -> tuple[float, float] | None:
    """The 95% interval of a row's `eval_return`: an estimate's own, or Student's t."""
    from scipy.special import stdtrit

    if "eval_low" in row:
        return row["eval_low"], row["eval_high"]
    if "eval_return_std" not in row or episodes < 2:
        return None
    margin = stdtrit(episodes - 1, 0.975) * row["eval_return_std"] / (episodes - 1) ** 0.5
    return row["eval_return"] - margin, row["eval_return"] + margin


def is_success(column: str) -> bool:
    return key_of(column).endswith(("info_success", "info_is_success"))


def with_failures(columns: Mapping[str, ndarray], name: str) -> Mapping[str, ndarray]:
    """The columns, with 0 for an evaluation's blank in `name`, if that is a success rate.

    An environment may tell of success only when there is one.
    """
    if not (is_success(name) and name.startswith("eval_") and "eval_return" in columns):
        return columns
    returns = columns["eval_return"]
    rates = columns.get(name, np.full(len(returns), np.nan))
    return {**columns, name: np.where(np.isnan(rates) & np.isfinite(returns), 0.0, rates)}


def rows_in(path: Path) -> list[Row]:
    """The file's rows, each without its empty cells."""
    return as_rows(read_progress(path))


def as_rows(columns: Mapping[str, ndarray]) -> list[Row]:
    """The rows of those columns, each without its NaNs."""
    rows = []
    for values in zip(*columns.values(), strict=True):
        row: Row = {}
        for name, value in zip(columns, values, strict=True):
            if not np.isnan(value):
                row[name] = int(value) if name in _COUNTS else float(value)
        rows.append(row)
    return rows

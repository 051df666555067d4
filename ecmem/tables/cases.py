"""Today's cases: a table in which some rows await an action, and the others are their history."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.core.files import PathLike, as_path
from ecmem.formats.edges import FLAGS
from ecmem.tables import headers
from ecmem.tables.actions import Amounts, Choices
from ecmem.tables.columns import Piece, any_in_row, decimal_of
from ecmem.tables.episodes import last_of_episodes, order_of
from ecmem.tables.files import TableFile
from ecmem.tables.headers import Roles, listed
from ecmem.tables.opening import with_decisions
from ecmem.tables.rewards import FINAL_ROLES, RUNNING_ROLES
from ecmem.tables.schema import Schema
from ecmem.tables.sheets import Sheet, Table, as_pandas, is_frame
from ecmem.tables.texts import amount_of, key_of
from ecmem.tables.totals import without_blank_rows, without_totals

if TYPE_CHECKING:
    from pandas import DataFrame

_LATER_ROLES = ("action", "action_prob", *RUNNING_ROLES, *FINAL_ROLES, *FLAGS)


@dataclass(frozen=True)
class Cases:
    """A table's rows in the order of their episodes and times. Each array has an entry a row.

    `frame.iloc[rows[awaits]]` are the rows that await an action, as their user gave them.

    Attributes:
        frame: the table as it was given, for pandas. The cells of a text file stay text.
        rows: each one's place [N] in the frame.
        first: whether it begins an episode [N].
        awaits: whether it has no action yet [N].
        obs: the encoded observations [N, D].
        action: the stored actions [N, ...]. Where one is awaited it is the first choice, or zeros.
        mask: the allowed actions [N, A], or None if the table has no masks.
        notes: what had to be assumed, for `DataWarning`s.
        sheet: the table's own cells.
        delimiter: between them, if they are from a text file.
    """

    frame: "DataFrame"
    rows: ndarray
    first: ndarray
    awaits: ndarray
    obs: ndarray
    action: ndarray
    mask: ndarray | None
    notes: list[str]
    sheet: Sheet
    delimiter: str | None


def read_cases(data: "PathLike | DataFrame", schema: Schema) -> Cases:
    """Read a file or a frame by a run's schema. It needs no columns but those of `obs`.

    A row awaits an action if that cell is empty, or if there is no such column. With no column of
    episodes, each row stands alone.
    """
    if schema.actions is None:
        raise InputError("the run's log had no actions, so none can be chosen")
    notes: list[str] = []
    source = data if is_frame(data) else as_path(data)
    file = TableFile(source, headers.landmarks(schema.roles))
    whole = file.read().following(schema.numerals)
    sheet = without_blank_rows(whole) if "episode" in schema.roles else whole
    unknown_yet = [name for role in _LATER_ROLES for name in listed(schema.roles.get(role, []))]
    sheet = without_totals(sheet, unknown_yet, notes)
    if not len(sheet):
        raise InputError(f"{file.source} holds no rows")
    table = Table([with_decisions(sheet, schema.roles)])
    roles = _roles_held(table, schema.roles)
    rows, last = _order(table, replace(schema, roles=roles, stated=True))

    action = np.full((len(table), *(schema.actions.space.shape or ())), np.nan)
    if "action" in roles:
        action = schema.actions.read(table)
    awaits = any_in_row(np.isnan(action))
    if isinstance(schema.actions, Choices):
        action = np.nan_to_num(action, nan=schema.actions.start).astype(np.int64)
    masks = schema.masks(table)
    if masks is not None:
        for_none = awaits & ~masks.any(axis=1)
        if for_none.any():
            raise InputError(f"{table.place(int(for_none.argmax()))}: its mask allows no action")
    return Cases(
        frame=as_pandas(data) if is_frame(data) else _as_frame(whole),
        rows=np.searchsorted(whole.origin.lines, sheet.origin.lines)[rows],
        first=np.r_[True, last[:-1]],
        awaits=awaits[rows],
        obs=schema.encode(table, notes)[rows],
        action=np.nan_to_num(action)[rows],
        mask=None if masks is None else masks[rows],
        notes=notes,
        sheet=whole,
        delimiter=file.delimiter,
    )


def decisions_as_csv(decided: "DataFrame", cases: Cases, schema: Schema) -> str:
    """What `decide` gave for those cases, in their file's cells, delimiter and decimal mark."""
    if cases.delimiter is None:
        return str(decided.to_csv(index=False, lineterminator="\n"))
    sheet = cases.sheet
    chosen = ["action", "action_prob"]
    if isinstance(schema.actions, Amounts) and len(schema.actions.columns) > 1:
        chosen += schema.actions.columns
    written = decided.copy()
    for place, name in enumerate(sheet.header):
        if name not in chosen:
            written.isetitem(place, sheet.cells[place][decided.index])

    decimal = sheet.origin.decimal
    if decimal is None:
        decimal = "," if any(each.decimal == "," for each in schema.numerals.values()) else "."
    delimiter = "," if cases.delimiter == " " else cases.delimiter  # spaces would lose empty cells
    return str(written.to_csv(index=False, sep=delimiter, decimal=decimal, lineterminator="\n"))


def _roles_held(table: Table, roles: Roles) -> Roles:
    """Those whose columns the table has. It must have the observations."""
    held = {"obs": roles["obs"]}
    for role, names in roles.items():
        if role != "next_obs" and all(name in table for name in listed(names)):
            held[role] = names
    if "episode" in roles and "episode" not in held:
        held.pop("time", None)
    return held


def _order(table: Table, schema: Schema) -> tuple[ndarray, ndarray]:
    """The rows [N] by episode and time, and which of those [N] are an episode's last."""
    rows, last = order_of(table, schema, notes=[])
    if last is None:
        last = np.zeros(len(rows), bool)
    flags = [table[schema.roles[role]].numbers()[rows] for role in FLAGS if role in schema.roles]
    return rows, last_of_episodes(last, flags, schema)


def _as_frame(sheet: Sheet) -> "DataFrame":
    """The cells as they were written, but with points for decimal commas."""
    import pandas as pd  # slow to load

    frame = pd.DataFrame(dict(enumerate(sheet.cells)))
    for place, decimal in enumerate(_decimals(sheet)):
        if decimal == ",":
            frame[place] = frame[place].map(_with_a_point)
    return frame.set_axis(sheet.header, axis=1)


def _decimals(sheet: Sheet) -> list[str | None]:
    """Each column's decimal mark: as it is read if the schema knows it, and else the file's."""
    decimals = []
    for name, cells in zip(sheet.header, sheet.cells, strict=True):
        if key_of(name) in sheet.origin.numerals:
            decimals.append(decimal_of(Piece(name, cells, sheet.origin)))
        else:
            decimals.append(sheet.origin.decimal)
    return decimals


def _with_a_point(cell: object) -> object:
    if isinstance(cell, str) and amount_of(cell.strip(), ","):
        return cell.replace(".", "").replace(",", ".")
    return cell

"""From the files and frames that a user gives to one `Table`, with the role of each column."""

from collections.abc import Sequence

import numpy as np

from ecmem.core.errors import InputError
from ecmem.tables import headers
from ecmem.tables.features import Categorical
from ecmem.tables.files import TableFile
from ecmem.tables.headers import Roles, listed
from ecmem.tables.schema import Schema, fit_numerals
from ecmem.tables.sheets import Sheet, Table
from ecmem.tables.suggestions import UnnamedColumnsError, suggestion
from ecmem.tables.totals import without_blank_rows, without_totals

CHANCE = "action_prob"  # the role, and the column that `decide` adds


def open_table(
    sources: Sequence[object], roles: Roles | None, schema: Schema | None, notes: list[str]
) -> tuple[Table, Roles]:
    """The rows of some files or frames, and their roles: those given, or those of the usual names.

    With the `schema` of an earlier log, they may lack its chances and its masks. Numbers such as
    1,200 are read as in that log, or else as in the first of these.
    """
    landmarks = headers.landmarks(roles)
    files = []
    for index, source in enumerate(sources):
        frame_name = f"data[{index}]" if len(sources) > 1 else "the frame"
        files.append(TableFile(source, landmarks, frame_name))
    is_stated = roles is not None
    roles = roles or _usual_roles(files[0], notes)

    sheets: list[Sheet] = []
    numerals = schema.numerals if schema else {}
    for file in files:
        if schema is None and len(sheets) == 1:
            numerals = fit_numerals(Table(sheets), roles)
        sheet = file.read(_numeric_columns(roles, schema)).following(numerals)
        sheet = without_blank_rows(sheet)
        sheet = without_totals(sheet, [], notes)
        if not len(sheet):
            raise InputError(f"{file.source} holds no steps")
        sheets.append(with_decisions(sheet, roles) if is_stated else sheet)
    table = Table(sheets)
    return table, _available(roles, table, schema is not None, notes)


def with_decisions(sheet: Sheet, roles: Roles) -> Sheet:
    """Take the columns `action` and `action_prob` of a decided file for the log's own."""
    for role in ("action", CHANCE):
        own = roles.get(role)
        if not isinstance(own, str) or own == role or role not in sheet:
            continue
        cells = sheet.cells[sheet.place_of(role)]
        if own in sheet:
            empty = sheet.column(own).empty()
            if not empty.any() or role in headers.used(roles):
                continue
            own_cells = sheet.cells[sheet.place_of(own)]
            cells = np.where(empty, cells.astype(object), own_cells.astype(object))
        sheet = sheet.with_column(own, cells)
    return sheet


def _usual_roles(file: TableFile, notes: list[str]) -> Roles:
    roles = headers.guessed(file.header, notes)
    if "obs" not in roles:
        offered = suggestion(file.read(file.header))
        advice = "; ".join([offered.flag, *offered.doubts])
        error = UnnamedColumnsError(
            f"{file.source} is a table with no column of observations; name them obs_0, obs_1 and "
            f"so on, or say what each column holds, starting from {advice}"
        )
        error.suggestion = offered
        raise error
    return roles


def _numeric_columns(roles: Roles, schema: Schema | None) -> list[str]:
    """Those that may be parsed as numbers. Ids and labels must keep every digit, and any zeros."""
    texts = [*listed(roles.get("episode", [])), *roles.get("categorical", [])]
    if isinstance(roles.get("action"), str):
        texts.append(roles["action"])
    if schema:
        texts += [each.name for each in schema.features if isinstance(each, Categorical)]
    return [name for name in headers.used(roles) if name not in texts]


def _available(roles: Roles, table: Table, is_later: bool, notes: list[str]) -> Roles:
    """The roles, without the chances or the masks where some sheet may lack them, and does."""
    roles = dict(roles)
    if is_later and CHANCE not in roles and CHANCE in table:
        roles[CHANCE] = CHANCE
    for role in (CHANCE, "action_mask"):
        names = listed(roles.get(role, []))
        held = [any(name in sheet for name in names) for sheet in table.sheets]
        if names and not all(held) and (is_later or any(held)):
            notes.append(f"not every row has {', '.join(names):.200}, so no {role} is used")
            del roles[role]
    return roles

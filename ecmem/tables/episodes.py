"""Putting a table's rows in the order of its episodes."""

import re
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.formats.edges import FLAGS, MARKS, cut_every, last_rows, restarts
from ecmem.tables.columns import NOT_A_NUMBER, Column
from ecmem.tables.features import DAY_OR_MONTH, holds_dates
from ecmem.tables.headers import listed, used
from ecmem.tables.schema import Schema
from ecmem.tables.sheets import Table
from ecmem.tables.texts import key_of, says_no_value

FILL_IT = "fill it in, or remove the row"

_NO_TIME = "write a number, or a date with the year first, as in 2024-03-31 14:00"
_MIN_ROWS_ALL_UNLIKE = 30  # for a column with no value twice to show that rows cannot repeat
_MAX_COMPARED = 1000  # pairs of rows that are compared in the columns that have no role
_MAX_DECIMALS = 6  # a measurement with more is too fine to recur by chance
_NEAR = 10  # units of a measurement's last digit


class Order(NamedTuple):
    """The table's `rows` [N] by episode and time, and which of those are an episode's `last` [N].

    `last` is None if nothing but flags could tell.
    """

    rows: ndarray
    last: ndarray | None


def order_of(table: Table, schema: Schema, notes: list[str]) -> Order:
    """Episodes come in the order of their first rows. One may go on in a later sheet."""
    roles = schema.roles
    rows = np.arange(len(table))
    time = _times(table, schema)
    marks = []
    if "episode" in roles:
        episode = _episodes(table, schema, time, notes)
        rows = np.argsort(episode, kind="stable")
        if time is not None:
            by_time = np.lexsort((time, episode))
            ids_are_reused = _same_as_previous(by_time, episode, time).any()
            if schema.stated or not ids_are_reused:
                rows = by_time
        marks.append(last_rows("episode", episode[rows], len(rows)))
    for role in MARKS:
        if role in roles and role != "episode":
            marks.append(last_rows(role, table[roles[role]].numbers()[rows], len(rows)))
    if time is not None and not (schema.stated and ("episode" in roles or _never_falls(time))):
        marks += restarts(time[rows])

    linked = schema.episode_length or roles.keys() & {"next_obs", *FLAGS}
    if schema.stated and not marks and not linked:
        notes.append("no column marks episodes, so each row is taken as one")
        return Order(rows, np.ones(len(rows), bool))
    if not marks:
        return Order(rows, None)
    return Order(rows, np.logical_or.reduce(marks))


def last_of_episodes(last: ndarray | None, flags: list[ndarray], schema: Schema) -> ndarray:
    """Which rows [N] end an episode: by `last`, by any of the `flags` [N], or by its length."""
    marks = [flag == 1 for flag in flags]
    if last is not None:
        marks.append(last)
    ended = np.logical_or.reduce(marks)
    if schema.episode_length:
        ended = cut_every(ended, schema.episode_length)
    ended[-1] = True
    return ended


def require_no_repeats(table: Table, schema: Schema, obs: ndarray) -> None:
    """Refuse a row that repeats another, where that cannot be chance. `obs` is [N, ...].

    That is so if they share an episode and a time. With no episodes, it is so if they are alike in
    every column, with a role or not, and some fine measurement differs between any other two rows.
    """
    roles = schema.roles
    obs = obs.reshape(len(obs), -1)
    time = _times(table, schema)
    if "episode" in roles and time is not None:
        keys = np.column_stack([table[roles["episode"]].distinct[0], time])
        repeats, originals = _repeats(keys, obs, table, listed(roles.get("action", [])))
        advice = "remove one, or give them different times if both happened"
    elif not roles.keys() & {"episode", "next_obs", *FLAGS} and not schema.episode_length:
        place = int(np.argmax([len(np.unique(column)) for column in obs[:1000].T]))
        finest = obs[:, place]
        count = len(np.unique(finest))
        if count < max(_MIN_ROWS_ALL_UNLIKE, len(obs) / 10):
            return
        others = [name for name in used(roles) if name in table and name not in roles["obs"]]
        repeats, originals = _repeats(finest[:, None], obs, table, others)
        if not len(repeats) or count < len(obs) - len(repeats):
            return
        if len(repeats) <= _near_misses(obs, place):
            return
        if _differ_elsewhere(table, used(roles), repeats, originals):
            return
        advice = "remove one, or name a column of ids as episode if both happened"
    else:
        return
    if len(repeats):
        raise InputError(
            f"{table.place(repeats[0])} repeats {table.place(originals[0])}, and "
            f"{len(repeats):,} rows in all repeat another; {advice}"
        )


def _near_misses(obs: ndarray, place: int) -> int:
    """How many observations [N, D] equal another but for the last digits of the input at `place`.

    Where chance makes a few rounded observations equal, it makes many more of them nearly so.
    """
    distinct = np.unique(np.column_stack([np.delete(obs, place, axis=1), obs[:, place]]), axis=0)
    values = distinct[:, -1]
    otherwise_alike = (distinct[1:, :-1] == distinct[:-1, :-1]).all(axis=1)
    for decimals in range(_MAX_DECIMALS + 1):
        rounded = np.round(values.astype(float), decimals)
        if np.array_equal(rounded.astype(values.dtype), values):
            gaps = np.round(np.diff(rounded) * 10**decimals)
            return int(np.count_nonzero(otherwise_alike & (gaps <= _NEAR)))
    return 0


def _differ_elsewhere(table: Table, names: list[str], rows: ndarray, others: ndarray) -> bool:
    """Whether any of the `rows` [M] differs from its own of the `others` [M] outside the `names`.

    An id does, for one. An empty cell tells nothing.
    """
    compared = set(map(key_of, names))
    for row, other in zip(rows[:_MAX_COMPARED], others[:_MAX_COMPARED], strict=True):
        own = table.texts_at(row)
        theirs = table.texts_at(other)
        for key in (own.keys() & theirs.keys()) - compared:
            for pair in zip(own[key], theirs[key], strict=False):
                if pair[0] != pair[1] and not any(map(says_no_value, pair)):
                    return True
    return False


def _repeats(
    keys: ndarray, obs: ndarray, table: Table, names: list[str]
) -> tuple[ndarray, ndarray]:
    """The rows that equal an earlier one, and those earlier ones.

    Rows are compared by their `keys` [N, K], which are quick to compare, then by `obs` [N, D] and
    by the columns of those `names`.
    """
    import pandas as pd  # slow to load

    rows = np.flatnonzero(pd.DataFrame(keys).duplicated(keep=False))
    if not len(rows):
        return rows, rows
    codes = [table[name].distinct[0][rows] for name in names]
    cells = pd.DataFrame(np.column_stack([keys[rows], obs[rows], *codes]))
    hashes = pd.util.hash_pandas_object(cells, index=False)
    _, firsts, which = np.unique(hashes, return_index=True, return_inverse=True)
    originals = rows[firsts[which]]
    return rows[originals != rows], originals[originals != rows]


def _times(table: Table, schema: Schema) -> ndarray | None:
    """Numbers [N] of which only the order counts, or None if the table has no time."""
    if "time" not in schema.roles:
        return None
    column = table[schema.roles["time"]]
    is_words = not column.holds("biufmM") and (column.amounts[1] == NOT_A_NUMBER).any()
    if is_words and not schema.stated:
        return None
    if column.holds("m") or holds_dates(column):
        time = _dates(column, schema.day_first)
    elif is_words:
        time = _numbered(column)
    elif column.holds("i"):  # a float would round nanoseconds
        whole_numbers = np.concatenate([piece.cells for piece in column.pieces])
        time = np.unique(whole_numbers, return_inverse=True)[1].astype(float)
    else:
        time = column.numbers()
    column.require(~np.isnan(time), FILL_IT)
    return time


def _dates(column: Column, day_first: bool | None) -> ndarray:
    shown = column.day_comes_first()
    day_first = day_first if shown is None else shown
    days = column.days(bool(day_first))
    if day_first is None and not column.holds("mM"):
        readings = days, column.days(day_first=True)
        ranks = [np.unique(reading, return_inverse=True)[1] for reading in readings]
        column.require(ranks[0] == ranks[1], DAY_OR_MONTH)
    return days


def _numbered(column: Column) -> ndarray:
    """The numbers [N] in times such as `week 1` and `week 12`, which share their other words."""
    codes, texts = column.distinct
    words = re.sub(r"\d+$", "", texts[0])
    matches = [re.fullmatch(rf"{re.escape(words)}(\d+)", text, re.I) for text in texts]
    numbers = np.array([float(match[1]) if match else np.nan for match in matches])[codes]
    if np.isnan(numbers).all() or not words:
        column.require(column.amounts[1] != NOT_A_NUMBER, _NO_TIME)
    column.require(~np.isnan(numbers), _NO_TIME)
    return numbers


def _episodes(table: Table, schema: Schema, time: ndarray | None, notes: list[str]) -> ndarray:
    """A number [N] for each row's episode, which rises with the episodes' first rows."""
    column = table[schema.roles["episode"]]
    column.require(~column.empty(), "give each row its episode's id, or remove the row")
    ids = column.distinct[0]
    sheets = table.sheet_numbers()
    apart = sheets * (ids.max() + 1) + ids
    shared = len(np.unique(apart)) > len(np.unique(ids))
    if shared and not _go_on_across_sheets(table, schema, ids, time):
        notes.append("its files use the same ids for other episodes, so none goes on in the next")
        ids = apart
    _, first_rows, numbers = np.unique(ids, return_index=True, return_inverse=True)
    return first_rows[numbers]


def _go_on_across_sheets(table: Table, schema: Schema, ids: ndarray, time: ndarray | None) -> bool:
    """Whether an id that is in two sheets is one episode, or each sheet has a numbering of its own.

    It is one episode unless its times begin anew, or its two parts have different outcomes. With
    no time, only an outcome that the first part still awaits shows that it goes on.
    """
    import pandas as pd  # slow to load

    role = next((role for role in ("outcome", "final_cost") if role in schema.roles), None)
    rows = pd.DataFrame({"id": ids, "sheet": table.sheet_numbers()})
    rows["time"] = np.arange(len(ids)) if time is None else time
    rows["outcome"] = table[schema.roles[role]].numbers() if role else np.nan
    grouped = rows.sort_values("time", kind="stable").groupby(["id", "sheet"])
    parts = grouped.agg(begins=("time", "min"), ends=("time", "max"), outcome=("outcome", "last"))
    parts = parts.reset_index().sort_values(["id", "begins"], kind="stable")
    later = parts.groupby("id").shift(-1)
    earlier = parts[later["begins"].notna()]
    later = later.loc[earlier.index]
    if time is None:
        return role is not None and bool(earlier["outcome"].isna().mean() > 0.5)
    begins_anew = (later["begins"] == earlier["begins"]).mean() > 0.5
    was_paid = earlier["outcome"].fillna(0) != 0
    paid_otherwise = was_paid & later["outcome"].notna() & (later["outcome"] != earlier["outcome"])
    return not begins_anew and not paid_otherwise.any()


def _never_falls(time: ndarray) -> bool:
    return bool((np.diff(time) >= 0).all())


def _same_as_previous(rows: ndarray, episode: ndarray, time: ndarray) -> ndarray:
    return (np.diff(episode[rows]) == 0) & (np.diff(time[rows]) == 0)

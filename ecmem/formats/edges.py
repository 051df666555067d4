"""Where the episodes of a flat table end, by whichever marks it has."""

from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.batches import leaves_of
from ecmem.core.errors import InputError
from ecmem.formats.keys import Columns

MARKS = ("starts", "ends", "lengths", "episode")
FLAGS = ("terminated", "truncated", "done")

_ASK_FOR_ENDS = "say what an episode's last row means, with ends (--ends) terminated or truncated"
ASK_FOR_EDGES = (
    "name a column of episode ids with columns, or give episode_length (--episode-length), "
    "which is 1 where each row stands alone"
)
_ROWS_COMPARED = 20_000


class Told(NamedTuple):
    """What the user says of a table."""

    length: int | None = None  # the most rows of an episode
    ends: str | None = None  # what an episode's last row means
    columns: dict[str, Any] | None = None


class Edges(NamedTuple):
    terminated: ndarray
    truncated: ndarray
    linked: bool = True


def edges_of(columns: Columns, count: int, told: Told, notes: list[str]) -> Edges:
    flags = {role: _flags(columns[role], count, role) for role in FLAGS if role in columns}
    marks = [last_rows(role, columns[role], count) for role in MARKS if role in columns]
    if not marks and np.shape(columns.get("time", ()))[:1] == (count,):
        marks = restarts(np.ravel(np.asarray(columns["time"])))
    never = np.zeros(count, bool)
    flagged = np.logical_or.reduce([never, *flags.values()])
    ended = np.logical_or.reduce([flagged, *marks])
    ended = cut_every(ended, told.length) if told.length else ended
    if not (told.length or marks or "next_obs" in columns or "truncated" in flags):
        if not flagged.any():
            return _unmarked(columns, count, told, notes)
        _require_no_hidden_reset(columns, flagged)

    truncated = flags.get("truncated", never)
    if "terminated" in flags:
        terminated = flags["terminated"]
    elif "done" in flags and ("truncated" in flags or (marks and (ended & ~flagged)[:-1].any())):
        terminated = flags["done"] & ~truncated
    elif "done" in flags:
        terminated = true_ends(flags["done"], ended, told, notes)
    elif told.ends or ended.all():
        ended[-1] |= bool(told.ends)
        terminated = ended & ~truncated & (told.ends != "truncated")
    elif told.columns:
        raise InputError(f"no column says how its episodes end; {_ASK_FOR_ENDS}")
    else:
        terminated = never
        notes.append(f"it has no end flags, so no step is taken as terminated; {_ASK_FOR_ENDS}")
    return Edges(terminated, ended & ~terminated)


def cut_every(ended: ndarray, length: int) -> ndarray:
    rows = np.arange(len(ended))
    begins = np.maximum.accumulate(np.where(np.r_[True, ended[:-1]], rows, 0))
    return ended | ((rows - begins) % length == length - 1)


def restarts(times: ndarray) -> list[ndarray]:
    """The last rows of a clock that begins anew with each episode, if it is such a one."""
    if times.dtype.kind not in "iuf":
        return []
    back = times[1:] <= times[:-1]
    return [np.r_[back, True]] if back.any() and (times[1:][back] == times.min()).all() else []


def true_ends(done: ndarray, ended: ndarray, told: Told, notes: list[str]) -> ndarray:
    """A lone `done` is also set by a time limit, which shows as many episodes of the most rows."""
    lasts = np.flatnonzero(ended)
    lengths, at_limit = np.diff(lasts, prepend=-1), np.zeros(len(done), bool)
    if not len(lasts) or told.ends == "terminated" or (lengths.max() == 1 and not told.ends):
        return done
    limit = told.length or lengths.max()
    full = np.count_nonzero(lengths == limit)
    if not (told.length or told.ends or full > np.sum(lengths == limit - 1).clip(1)):
        notes.append("its one end flag is taken for true ends, since it shows no time limit")
        return done
    if not (told.length or told.ends) and full >= len(lasts) - (lengths[0] < limit):
        raise InputError(
            f"all of its episodes have {limit:,} steps, and its one end flag does not tell a time "
            f"limit from a true end; {_ASK_FOR_ENDS}"
        )
    if told.ends and not told.length:
        return at_limit
    notes.append(f"its {full:,} episodes of {limit:,} steps are taken as cut off by a time limit")
    at_limit[lasts[lengths == limit]] = True
    return done & ~at_limit


def _unmarked(columns: Columns, count: int, told: Told, notes: list[str]) -> Edges:
    """No row is linked to the next."""
    rows, always = _first_observations(columns), np.ones(count, bool)
    related = len(rows) > 35 and (np.diff(rows, axis=0).var(axis=0) < 0.5 * rows.var(axis=0)).any()
    if related and "reward" in columns:
        raise InputError(
            f"its rows follow one another, but nothing marks its episodes; {ASK_FOR_EDGES}"
        )
    if told.columns and told.ends != "truncated":
        notes.append("no column marks episodes, so each row is taken as one")
        return Edges(always, ~always)
    notes.append(f"nothing marks its episodes, so it serves cloning alone; {ASK_FOR_EDGES}")
    return Edges(~always, always, linked=False)


def _require_no_hidden_reset(columns: Columns, flagged: ndarray) -> None:
    """Where episodes are cut off with no flag, observations jump as they do after a flag."""
    rows = _first_observations(columns)
    jumps = np.linalg.norm(np.diff(rows, axis=0) / np.maximum(rows.std(axis=0), 1e-12), axis=1)
    after_a_flag = flagged[: len(jumps)]
    if after_a_flag.any() and (~after_a_flag).sum() > 20:
        others, reset = jumps[~after_a_flag], np.median(jumps[after_a_flag])
        if (
            others.max() > max(reset / 2, 5 * np.quantile(others, 0.9))
            and reset > 3 * np.quantile(others, 0.9) > 0
        ):
            row = np.flatnonzero(~after_a_flag)[others.argmax()]
            raise InputError(
                f"an episode seems to be cut off at step {row:,}, with no flag; {ASK_FOR_EDGES}"
            )


def _first_observations(columns: Columns) -> ndarray:
    leaf = leaves_of(columns["obs"])[0]
    rows = np.asarray(leaf[: max(_ROWS_COMPARED * 20 // max(np.size(leaf[0]), 20), 10)], float)
    return rows.reshape(len(rows), -1)


def last_rows(role: str, mark: object, count: int) -> ndarray:
    """Whether each row is an episode's last, by flags, by offsets, by lengths or by ids."""
    values, last = np.ravel(np.asarray(mark)), np.zeros(count, bool)
    if role == "episode":
        if len(values) != count:
            raise InputError(f"it has {len(values):,} episode ids for {count:,} rows")
        return np.r_[values[1:] != values[:-1], True]
    if role != "lengths" and len(values) == count and np.isin(values, (0, 1)).all():
        return np.r_[values[1:] != 0, True] if role == "starts" else values != 0
    offsets = np.cumsum(values) if role == "lengths" else values
    if role == "ends" and len(offsets) and offsets[-1] == count - 1:
        offsets = offsets + 1  # they are the last rows themselves
    rising = np.all(np.diff(offsets) >= 0) and np.all(offsets % 1 == 0)
    if not rising or offsets.min(initial=0) < 0 or offsets.max(initial=0) > count:
        raise InputError(
            f"its episode {role} are neither a 0 or 1 for each of its {count:,} rows, "
            "nor rising offsets into them"
        )
    last[offsets[offsets > 0].astype(int) - 1] = last[-1:] = True
    return last


def _flags(column: object, count: int, role: str) -> ndarray:
    values = np.asarray(column)
    if values.size != count or not ((values == 0) | (values == 1)).all():
        raise InputError(f"its {role} flags must be one 0 or 1 for each row")
    return values.ravel() != 0

"""Where the episodes of a flat table end, by whichever marks it has."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.formats.keys import Columns

MARKS = ("starts", "ends", "lengths", "episode")
FLAGS = ("terminated", "truncated", "done")


class Edges(NamedTuple):
    terminated: ndarray
    truncated: ndarray


def edges_of(columns: Columns, count: int, length: int | None, notes: list[str]) -> Edges:
    """`length` is the user's word for the most rows of an episode."""
    flags = {role: _flags(columns[role], count, role) for role in FLAGS if role in columns}
    marks = [last_rows(role, columns[role], count) for role in MARKS if role in columns]
    never = np.zeros(count, bool)
    done, truncated = flags.get("done", never), flags.get("truncated", never)
    terminated = flags.get("terminated", done & ~truncated)
    ended = np.logical_or.reduce([terminated, truncated, done, *marks])
    if length:
        begins = np.maximum.accumulate(np.where(np.r_[True, ended[:-1]], np.arange(count), 0))
        ended |= (np.arange(count) - begins) % length == length - 1

    if not flags:
        notes.append("it has no end flags, so no step is taken as terminated")
    elif flags.keys() == {"done"} or (flags.keys() == {"terminated"} and not marks):
        notes.append(
            "it has one end flag, which cannot tell a time limit from a true end; "
            "flagged steps are taken as terminated"
        )
    told = length or marks or "next_obs" in columns or "truncated" in flags
    if not told and not ("done" in flags and ended[:-1].any()):
        which = "episodes that a time limit cut off" if ended[:-1].any() else "its episodes"
        notes.append(
            f"nothing marks where {which} end, so they are joined to the next; "
            "give their length as episode_length, or to `ecmem convert` as --episode-length"
        )
    return Edges(terminated, ended & ~terminated)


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

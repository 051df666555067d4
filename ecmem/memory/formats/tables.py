"""Flat tables with a row for each step: D4RL's, cpprb's, and dicts of arrays by usual names."""

import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.batches import leaves_of
from ecmem.errors import InputError
from ecmem.memory.formats import json_spaces
from ecmem.memory.formats.assembly import NO_ACTIONS, Source, blocks_of, same_rows
from ecmem.memory.graph import Batch

ABOUT = "ecmem"  # the key of the JSON text in which our own exports state their spaces

_OBS = ("obs", "observations", "observation", "states", "state")
NAMES = {
    "obs": _OBS,
    "next_obs": (*(f"next_{name}" for name in _OBS), "obs2", "obs_next", "new_obs"),
    "action": ("action", "actions", "act", "acts"),
    "reward": ("reward", "rewards", "rew", "rews"),
    "terminated": ("terminated", "terminals", "terminal", "terminations", "terminateds"),
    "truncated": ("truncated", "timeouts", "timeout", "truncations", "truncateds"),
    "done": ("done", "dones"),
}
_KNOWN = {name for names in NAMES.values() for name in names}


def from_table(
    table: Mapping[str, Any], oldest: int | None = 0, notes: list[str] | None = None
) -> Source:
    """The table's values are arrays, datasets of HDF5, or dicts of them.

    `oldest=None` says that it may be a ring that has wrapped.
    """
    notes, table = notes or [], _flat(table)
    about = json.loads(str(table.pop(ABOUT, "{}")))
    columns = {role: found for role in NAMES if (found := _column(table, role)) is not None}
    for role in ("obs", "reward"):
        if role not in columns:
            raise InputError(
                f"it has none of the keys {', '.join(NAMES[role])}; "
                f"its other keys are {list(table)!s:.200}"
            )
    lengths = {role: {len(leaf) for leaf in leaves_of(part)} for role, part in columns.items()}
    count, *others = set().union(*lengths.values())
    if others:
        raise InputError(f"its columns differ in length: {lengths}")
    if table:
        notes.append(
            f"these are left out: {', '.join(sorted({k.split('/')[0] for k in table})):.200}"
        )
    terminated, truncated = _end_flags(columns, count, notes)
    if "action" not in columns:
        notes.append("it holds no actions, so the memory's are empty")

    if oldest is None:
        oldest = _oldest_row(columns, terminated | truncated, notes)
    kept = None
    if "next_obs" not in columns:
        kept = _rows_with_a_successor(terminated, truncated, notes)

    def read(positions: ndarray) -> Batch:
        rows = (positions + oldest) % count if kept is None else kept[positions]
        block = {role: _take(part, rows) for role, part in columns.items()}
        if kept is not None:
            block["next_obs"] = _take(columns["obs"], rows + ~terminated[rows])
        block.setdefault("action", np.zeros((len(rows), 0), np.float32))
        return block | {"terminated": terminated[rows], "truncated": truncated[rows]}

    total = count if kept is None else len(kept)
    stated = [about.get(key) for key in ("observation_space", "action_space")]
    observations, actions = (space and json_spaces.build(space) for space in stated)
    actions = actions if "action" in columns else NO_ACTIONS
    source = Source(total, blocks_of(total, read), observations, actions, notes=notes)
    source.metadata = about.get("metadata", {})
    return source


def _flat(table: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        if isinstance(value, Mapping):
            flat |= _flat(value, f"{prefix}{key}/")
        else:
            flat[f"{prefix}{key}"] = np.asarray(value) if isinstance(value, list | tuple) else value
    return flat


def _column(table: dict[str, Any], role: str) -> Any:
    """Takes it out of the table. A `Dict`'s parts are named obs/KEY, obs_KEY or obs0."""
    for name in NAMES[role]:
        if name in table:
            return table.pop(name)
    for name in NAMES[role] if role in ("obs", "next_obs", "action") else ():
        nested: dict[str, Any] = {}
        for key in list(table):
            numbered = key == "obs2" and "obs0" in table
            if (match := re.fullmatch(rf"{name}(?:[/_]|(?=\d))(.+)", key)) and (
                key not in _KNOWN or numbered or "0" in nested
            ):
                *path, leaf = match[1].split("/")
                level = nested
                for part in path:
                    level = level.setdefault(part, {})
                level[leaf] = table.pop(key)
        if nested:
            return nested
    return None


def _end_flags(columns: dict[str, Any], count: int, notes: list[str]) -> tuple[ndarray, ndarray]:
    flags = {}
    for role in ("terminated", "truncated", "done"):
        if role in columns:
            values = np.asarray(columns.pop(role))
            if values.size != count or not ((values == 0) | (values == 1)).all():
                raise InputError(f"its {role} flags must be one 0 or 1 for each row")
            flags[role] = values.ravel() != 0
    never = np.zeros(count, bool)
    if not flags:
        notes.append("it has no end flags, so no step is taken as terminated")
    elif len(flags) == 1 and "truncated" not in flags:
        notes.append(
            "it has one end flag, which cannot tell a time limit from a true end; "
            "flagged steps are taken as terminated"
        )
    done, truncated = flags.get("done", never), flags.get("truncated", never)
    terminated = flags.get("terminated", done & ~truncated)
    return terminated, (truncated | done) & ~terminated


def _oldest_row(columns: dict[str, Any], ended: ndarray, notes: list[str]) -> int:
    """A ring has wrapped if its last row leads to its first. Its seam is then some break."""
    if "next_obs" not in columns or len(ended) < 2 or ended[-1]:
        return 0

    def leads(rows: ndarray) -> Batch:
        after = _take(columns["obs"], (rows + 1) % len(ended))
        return {"on": same_rows(_take(columns["next_obs"], rows), after), "size": after}

    if not leads(np.array([len(ended) - 1]))["on"][0]:
        return 0
    broken = ~np.concatenate([block["on"] for block in blocks_of(len(ended), leads)])
    notes.append(
        "it is a ring that has wrapped, and does not say where; its episodes are whole, "
        "but their order may be off"
    )
    seams = np.flatnonzero(broken & ~ended if (broken & ~ended).any() else broken | ended)
    return int(seams[0]) + 1 if len(seams) else 0


def _rows_with_a_successor(terminated: ndarray, truncated: ndarray, notes: list[str]) -> ndarray:
    """Drops each cut episode's last row, and moves its flag to the row before."""
    dropped = truncated.copy()
    dropped[-1:] = ~terminated[-1:]
    truncated[:-1] |= truncated[1:] & ~terminated[:-1]
    notes.append(
        f"it holds no next observations, so the last row of {dropped.sum():,} cut episodes is "
        "dropped, and a terminated step's next_obs repeats its obs"
    )
    return np.flatnonzero(~dropped).astype(np.int32)


def _take(column: Any, rows: ndarray) -> Any:
    if isinstance(column, dict):
        return {key: _take(part, rows) for key, part in column.items()}
    first = rows.min()
    return np.asarray(column[first : rows.max() + 1])[rows - first]  # HDF5 reads spans quickly

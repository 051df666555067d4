"""Steps that are stored by episode, laid end to end as the columns of a flat table."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ecmem.core.batches import joined, leaves_of, rows_of, same_rows
from ecmem.core.errors import InputError
from ecmem.formats.edges import FLAGS, MARKS, last_rows
from ecmem.formats.keys import NAMES, Columns, by_role
from ecmem.formats.safe_pickle import StandIn

STAND_INS = r"imitation\.(data\.types|util\.rollout)\.(Trajectory(WithRew)?|Transitions\w*)"


def columns_of(contents: Any, notes: list[str]) -> Columns:
    """Of a table, of a list of episodes or of steps, or of a dict of episodes."""
    contents = _plain(contents)
    if isinstance(contents, Mapping):
        groups = contents.get("data", contents)
        if not (isinstance(groups, Mapping) and groups and all(map(_is_table, groups.values()))):
            columns = by_role(contents, notes)
            episodes = _split(columns, notes)
            return columns if episodes is None else _end_to_end(episodes)
        contents = [groups[name] for name in sorted(groups, key=_natural_order)]
    tables = [_plain(entry) for entry in contents]
    if not tables:
        raise InputError("it holds no steps")
    if not all(map(_is_table, tables)):
        raise InputError(f"it is a list, but not of dicts with a key such as {NAMES['obs'][0]}")
    if _is_one_step(tables[0]):
        return by_role({key: [step[key] for step in tables] for key in tables[0]}, notes)
    return _end_to_end([by_role(table, notes) for table in tables])


def _plain(entry: Any) -> Any:
    if isinstance(entry, StandIn):
        return {name: value for name, value in entry.state.items() if value is not None}
    return entry


def _is_table(entry: Any) -> bool:
    return isinstance(entry, Mapping) and any(str(key).lower() in NAMES["obs"] for key in entry)


def _is_one_step(table: Mapping[str, Any]) -> bool:
    columns = by_role(table, [])
    own = [columns[role] for role in ("reward", "action", "obs") if role in columns]
    return any(np.ndim(leaf) == 0 for part in own for leaf in leaves_of(part))


def _natural_order(name: Any) -> list[Any]:
    return [int(x) if x.isdigit() else x for x in re.split(r"(\d+)", str(name))]


def _split(columns: Columns, notes: list[str]) -> list[Columns] | None:
    """The episodes of stacked, ragged or ended-by-an-observation columns; None for flat ones."""
    obs = leaves_of(columns["obs"])[0]
    lead = next((leaves_of(columns[k])[0] for k in ("reward", "action") if k in columns), None)
    if lead is None or not (np.ndim(lead) and np.ndim(obs)):
        return None
    marks = [role for role in MARKS if role in columns]
    if marks and len(obs) > len(lead):
        return _with_last_observations(columns, last_rows(marks[0], columns[marks[0]], len(lead)))
    stacked = lead.ndim > 1 and obs.ndim > 1 and 1 < lead.shape[1] <= obs.shape[1]
    stacked = stacked and obs.shape[1] - lead.shape[1] <= 1
    if not (obs.dtype == object or (stacked and ("reward" in columns or obs.ndim > 2))):
        return None
    columns = {role: _loaded(part) for role, part in columns.items() if role != "time"}
    if stacked and _time_comes_first(columns):
        notes.append(f"its arrays are taken as {lead.shape[0]:,} steps of several environments")
        return [rows_of(columns, (slice(None), index)) for index in range(lead.shape[1])]
    if stacked:
        notes.append(f"its arrays are taken as {len(lead):,} episodes of {lead.shape[1]:,} steps")
    return [rows_of(columns, index) for index in range(len(lead))]


def _time_comes_first(columns: Columns) -> bool:
    if "next_obs" not in columns or columns.keys() & MARKS:
        return False
    obs, after = (leaves_of(columns[role])[0] for role in ("obs", "next_obs"))
    leads = [same_rows(after[:-1, 0], obs[1:, 0]), same_rows(after[0, :-1], obs[0, 1:])]
    return bool(leads[0].size and leads[0].mean() > leads[1].mean())


def _with_last_observations(columns: Columns, last: np.ndarray) -> list[Columns]:
    """As the imitation package's archives: one more observation an episode, and one `terminal`."""
    ends, rows = np.flatnonzero(last) + 1, len(leaves_of(columns["obs"])[0])
    if rows != len(last) + len(ends):
        raise InputError(f"it has {rows:,} observations for {len(last):,} steps")
    episodes = []
    for index, (begin, end) in enumerate(zip([0, *ends], ends, strict=False)):
        episode = {"obs": rows_of(columns["obs"], slice(begin + index, end + index + 1))}
        for role in columns.keys() - {"obs", "time", *MARKS}:
            each_step = len(leaves_of(columns[role])[0]) == len(last)
            episode[role] = rows_of(columns[role], slice(begin, end) if each_step else index)
        episodes.append(episode)
    return episodes


def _end_to_end(episodes: Sequence[Columns]) -> Columns:
    parts = []
    for index, stored in enumerate(episodes):
        episode = {
            role: _loaded(part) for role, part in stored.items() if role not in (*MARKS, "time")
        }
        lead = next(episode[role] for role in ("action", "reward", "obs") if role in episode)
        count = len(leaves_of(lead)[0])
        if "lengths" in stored:  # the rest is padding
            count = int(stored["lengths"])
        elif len(leaves_of(episode["obs"])[0]) - count not in (0, 1):
            raise InputError(f"the columns of episode {index} differ in length")
        if len(leaves_of(episode["obs"])[0]) > len(leaves_of(lead)[0]):
            episode["next_obs"] = rows_of(episode["obs"], slice(1, None))
        last = np.arange(count) == count - 1
        episode |= {k: last & bool(episode[k]) for k in FLAGS if np.ndim(episode.get(k, [])) == 0}
        parts.append(rows_of(episode, slice(count)) | {"ends": last})
        if parts[-1].keys() != parts[0].keys():
            raise InputError(f"episode {index} has other columns than the first")
    return joined(parts)


def _loaded(part: Any) -> Any:
    if isinstance(part, dict):
        return {key: _loaded(inner) for key, inner in part.items()}
    return np.asarray(part)

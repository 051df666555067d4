"""Which key of another tool's table holds what. Whatever is not certain goes into the notes."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from ecmem.core.errors import InputError

_OBS = ("obs", "observations", "observation", "states", "state")
NAMES = {
    "obs": _OBS,
    "next_obs": (*(f"next_{name}" for name in _OBS), "obs2", "obs_next", "new_obs"),
    "action": ("action", "actions", "act", "acts"),
    "reward": ("reward", "rewards", "rew", "rews"),
    "terminated": (
        *("terminated", "terminals", "terminal", "terminations", "terminateds", "is_terminal"),
    ),
    "truncated": ("truncated", "timeouts", "timeout", "truncations", "truncateds"),
    "done": ("done", "dones", "terminals1"),
    # The marks of an episode's edge, which `edges` reads.
    "starts": ("episode_starts", "episode_start", "is_first", "episode_offsets", "indices"),
    "ends": ("episode_terminals", "episode_ends", "episode_end", "is_last"),
    "lengths": ("episode_lengths", "traj_lengths", "ep_lengths", "path_lengths"),
    "episode": (
        *("episode_id", "episode_ids", "episode", "episode_index", "eps_id"),
        *("traj_id", "trajectory_id"),
    ),
    "time": ("timestep", "timesteps", "time_step", "step", "t", "time", "frame_index"),
}
KNOWN = {name for names in NAMES.values() for name in names}

# An observation and the next one, under keys that could also be two parts of one.
_PAIRS = (
    *(("obs0", "obs1"), ("obs1", "obs2"), ("obs_t", "obs_tp1"), ("obses_t", "obses_tp1")),
    *(("state0", "state1"), ("state_t", "state_tp1")),
)
NO_PART = r"log_?probs?|logp|probs?|logits|masks?|mean|std|dist.*|space|dim|shape|noise"

EXTRAS = "extras"  # the role of a dict of further columns

Columns = dict[str, Any]  # by role: arrays, datasets of HDF5, or dicts of them


def by_role(table: Mapping[Any, Any], notes: list[str]) -> Columns:
    """The columns that a memory has use for. The others are named in the notes."""
    flat = flattened(table)
    columns = _paired(flat, notes)
    with_next = {key.removeprefix("next_") for key in flat if key.startswith("next_")}
    for role in NAMES:
        if role not in columns and (found := _take(flat, role, with_next, notes)) is not None:
            columns[role] = found
    if "obs" not in columns:
        raise InputError(
            f"it has none of the keys {', '.join(_OBS)}; its keys are {list(table)!s:.200}"
        )
    if flat:
        left_out = ", ".join(sorted({key.split("/")[0] for key in flat}))
        notes.append(f"these are left out: {left_out:.200}")
    return columns


def flattened(table: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    """By paths such as obs/KEY. Letter case matters only below the top."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        top, slash, rest = f"{prefix}{key}".partition("/")
        top = top if prefix else re.sub("(?i)^(expert|demo)_(?=[a-z])", "", top)
        path = (top if top.lower() in table and not prefix else top.lower()) + slash + rest
        if isinstance(value, list | tuple | np.ndarray) and _holds_dicts(value):
            if top.lower() in (*_OBS, *NAMES["next_obs"], *NAMES["action"]):
                value = {part: [row[part] for row in value] for part in value[0]}
        elif isinstance(value, list | tuple):
            value = _array(value)
        flat |= flattened(value, f"{path}/") if isinstance(value, Mapping) else {path: value}
    return flat


def _holds_dicts(rows: Any) -> bool:
    return bool(getattr(rows, "ndim", 1) and len(rows)) and isinstance(rows[0], Mapping)


def _array(rows: Any) -> Any:
    try:
        return np.asarray(rows)
    except ValueError:  # its rows differ in length
        return np.fromiter(rows, object, len(rows))


def _paired(flat: dict[str, Any], notes: list[str]) -> Columns:
    if any(key in _OBS or key.startswith("next_") for key in flat):
        return {}
    for now, after in _PAIRS:
        alone = {key for key in flat if key.startswith(now[:3])} == {now, after}
        if alone and flat[now].shape == flat[after].shape:
            notes.append(f"{now} is taken as the observation, and {after} as the next one")
            return {"obs": flat.pop(now), "next_obs": flat.pop(after)}
    return {}


def _take(flat: dict[str, Any], role: str, with_next: set[str], notes: list[str]) -> Any:
    """Takes it out of the table. A `Dict`'s parts are named obs/KEY, obs_KEY or obs0."""
    for name in NAMES[role]:
        for key in (name, f"data/{name}", f"meta/{name}"):
            if key in flat:
                return flat.pop(key)
    for name in NAMES[role] if role in ("obs", "next_obs", "action") else ():
        nested: dict[str, Any] = {}
        guessed, numbered = [], f"{name}0" in flat
        for key in list(flat):
            match = re.fullmatch(rf"{name}(?:/(.+)|(?:_|(?=\d))(?!(?:{NO_PART})$)(.+))", key)
            if match and (key not in KNOWN or numbered):
                *path, leaf = (match[1] or match[2]).split("/")
                level = nested
                for part in path:
                    level = level.setdefault(part, {})
                level[leaf] = flat.pop(key)
                guessed += [key] * bool(match[2] and role != "next_obs" and key not in with_next)
        if guessed:
            notes.append(f"{', '.join(guessed):.200} are taken as the parts of one {role}")
        if nested:
            return nested
    return None

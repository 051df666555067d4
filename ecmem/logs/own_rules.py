"""Estimating a user's own rule from a log."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.errors import DataWarning, InputError, warn
from ecmem.core.fields import Field
from ecmem.logs.costs import checked_costs, with_costs
from ecmem.logs.estimates import Estimate, Estimator
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.loading import is_log, load_memory
from ecmem.tables.cases import read_cases
from ecmem.tables.features import Numeric
from ecmem.tables.headers import listed
from ecmem.tables.schema import Schema
from ecmem.tables.sheets import is_frame
from ecmem.tables.texts import key_of

if TYPE_CHECKING:
    from pandas import DataFrame

_KNOWN = ("obs", "episode", "time", "action_mask")  # the roles that come before an action


def estimate(
    rule: object,
    data: Any,
    *,
    action_costs: Mapping[Any, float] | None = None,
    **options: Any,
) -> Estimate:
    """The mean return of a rule of your own, and its gain over a log, with 95% intervals.

    Args:
        rule: one action, or a function from a pandas frame of the log's rows to an action for
            each. The frame has only what was known before each action: the columns of `obs`,
            `episode`, `time` and `action_mask`, and in episodes `last_action`. Its rows are in the
            order of their episodes and times. If the data is no table, the function is given a
            batch of its observations.
        data: a frame, a file or a memory, which the rule was not made from.
        action_costs: what each action costs, by its label. It is taken from the rewards.
        options: those of `load_memory`, such as `columns`.
    """
    memory = with_costs(load_memory(data, **options), checked_costs(action_costs))
    estimator = Estimator.of(memory)
    steps = estimator.log.steps
    schema = Schema.of(memory)
    if not callable(rule):
        actions = _stored([rule] * len(steps["id"]), len(steps["id"]), memory)
    elif schema:
        rows = _rows_of(data, memory, schema)
        actions = _stored(rule(rows), len(rows), memory)[steps["id"] - memory.ids()[0]]
    else:
        actions = _stored(rule(steps["obs"]), len(steps["id"]), memory)
    found = estimator.of_actions(actions, "your rule" if callable(rule) else f"always {rule}")
    for doubt in found.doubts:
        warn(doubt, DataWarning)
    return found


def _rows_of(data: Any, memory: EpisodicMemory, schema: Schema) -> "DataFrame":
    """The table's row for each of the memory's steps. A memory has only its observations left."""
    import pandas as pd  # slow to load

    if isinstance(data, list | tuple) or not is_log(data):
        return schema.decode(memory.get(memory.ids())["obs"])
    cases = read_cases(data, schema)
    acted = ~cases.awaits
    rows = cases.frame.iloc[cases.rows[acted]]
    if not is_frame(data):
        rows = _with_numbers(rows, schema)
    known = {key_of(name) for role in _KNOWN for name in listed(schema.roles.get(role, []))}
    rows = rows[[name for name in rows.columns if key_of(str(name)) in known]]
    if cases.first.all() or not schema.actions:
        return rows
    taken = schema.actions.decode(cases.action[acted]).reshape(len(rows), -1)
    last = [own[0] if len(own) == 1 else own for own in np.roll(taken, 1, axis=0).tolist()]
    return rows.assign(last_action=np.where(cases.first[acted], None, pd.Series(last)))


def _with_numbers(rows: "DataFrame", schema: Schema) -> "DataFrame":
    """A file's cells are text. Columns of numbers become numbers."""
    import pandas as pd  # slow to load

    read = schema.decode(schema.encode(rows, dtype=float))
    numeric = {feature.name for feature in schema.features if isinstance(feature, Numeric)}
    rows = rows.copy()
    for name, cells in rows.items():
        numbers = pd.to_numeric(cells, errors="coerce")
        if name in numeric:
            rows[name] = read[name].to_numpy()
        elif (numbers.notna() | cells.isna() | (cells == "")).all():
            rows[name] = numbers
    return rows


def _stored(actions: Any, rows: int, memory: EpisodicMemory) -> ndarray:
    """A rule's answer for so many rows, as the memory stores actions."""
    if np.ndim(actions) == 0:
        actions = [actions] * rows
    if len(actions) != rows:
        raise InputError(f"the rule gave {len(actions):,} actions for {rows:,} rows")
    schema = Schema.of(memory)
    if schema and schema.actions:
        actions = schema.actions.encode(np.asarray(actions))
    space = memory.action_space
    if isinstance(space, spaces.Box):
        actions = np.reshape(actions, (rows, *space.shape))
    return Field.of("the rule's action", space).check(actions, rows)

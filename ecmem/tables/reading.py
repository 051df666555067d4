"""The steps of a log, which has a row for each."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray

from ecmem.core.batches import rows_of
from ecmem.core.errors import InputError
from ecmem.formats.edges import FLAGS, Told, edges_of
from ecmem.formats.episode_ids import EPISODE_ID, as_bytes
from ecmem.formats.flat import from_columns
from ecmem.formats.keys import EXTRAS
from ecmem.formats.source import Source
from ecmem.tables.actions import Choices
from ecmem.tables.columns import any_in_row
from ecmem.tables.episodes import last_of_episodes, order_of, require_no_repeats
from ecmem.tables.headers import listed
from ecmem.tables.opening import CHANCE, open_table
from ecmem.tables.rewards import (
    COST,
    FINAL_ROLES,
    RUNNING_ROLES,
    Payments,
    read_payments,
    require_one_outcome,
)
from ecmem.tables.schema import Schema
from ecmem.tables.sheets import Table

Steps = dict[str, ndarray]  # by role, each [N, ...]

_ROW = "row"  # a key of the steps: each one's row in the table
_FILL_THE_ACTION = (
    "if nothing was done, write that as an action of its own, such as 'nothing' among words or 0 "
    "among numbers, and keep the row: the other actions are judged against it. If something was "
    "done, fill it in"
)


def read_log(sources: Sequence[object], told: Told, schema: Schema | None = None) -> Source:
    """The steps in some files or frames, which are read as one table.

    Args:
        sources: paths, or frames of pandas or Polars.
        told: what the user says of them, which counts for more than the schema.
        schema: an earlier log's, to read them by. Without it, one is fitted to them.
    """
    notes: list[str] = []
    if schema:
        told = _with_defaults(told, schema)
    table, roles = open_table(sources, told.columns, schema, notes)
    if schema is None:
        schema = Schema.fit(table, roles, told, notes)
        reader = schema
    else:
        reader = schema.renamed(roles, told)
    source = _source(table, reader, told, notes)
    source.metadata |= schema.as_metadata()
    return source


def grown_by(sources: Sequence[object], told: Told, schema: Schema) -> Schema:
    """The schema with whatever is new in some later logs. The arguments are as for `read_log`."""
    table, roles = open_table(sources, _with_defaults(told, schema).columns, schema, notes=[])
    return schema.grown(table, roles)


def _with_defaults(told: Told, schema: Schema) -> Told:
    own_columns = schema.roles if schema.stated else None
    return Told(
        length=told.length or schema.episode_length,
        ends=told.ends or schema.ends,
        columns=told.columns or own_columns,
    )


def _source(table: Table, schema: Schema, told: Told, notes: list[str]) -> Source:
    steps = _cells_by_role(table, schema, notes)
    steps = _in_episodes(steps, table, schema, notes)
    if "action" in steps and "next_obs" not in steps:
        steps = _without_final_rows(steps, table, schema, notes)
    rows = steps.pop(_ROW)
    for role in sorted(steps.keys() & {"action", *FLAGS}):
        _require_filled(role, steps[role], rows, table, schema)

    extras = _how_actions_were_chosen(steps, rows, table, schema)
    if schema.stated and "episode" in schema.roles:
        codes, ids = table[schema.roles["episode"]].distinct
        extras[EPISODE_ID] = as_bytes(ids)[codes[rows]]
    paid = {role: steps.pop(role) for role in (*RUNNING_ROLES, *FINAL_ROLES) if role in steps}
    if paid:
        payments = Payments(table, schema, rows, _last_rows(steps, len(rows), schema))
        steps["reward"], pending = payments.rewards(paid)
        if pending.any():
            extras["pending"] = pending
        if "cost" in paid:
            extras[COST] = paid["cost"].sum(axis=1).astype(np.float32)
        if paid.keys() & FINAL_ROLES:
            told = _end_with_outcomes(steps, payments.last, told)
        if "next_obs" not in steps:
            _end_where_last_rows_pay(steps, told, notes)
    if isinstance(schema.actions, Choices) and "action" in steps:
        steps["action"] = steps["action"].astype(np.int64)

    source = from_columns({**steps, EXTRAS: extras}, 0, notes, told)
    if "action" in steps:
        source.action_space = schema.action_space
    return source


def _cells_by_role(table: Table, schema: Schema, notes: list[str]) -> Steps:
    """In the order of the table, with NaN for an empty cell."""
    roles = schema.roles
    steps = {_ROW: np.arange(len(table)), "obs": schema.encode(table, notes)}
    if "next_obs" in roles:
        steps["next_obs"] = schema.encode(table, notes, listed(roles["next_obs"]))
        widest = np.result_type(steps["obs"], steps["next_obs"])
        if steps["obs"].dtype != steps["next_obs"].dtype:
            steps["obs"] = schema.encode(table, dtype=widest)
            steps["next_obs"] = schema.encode(table, None, listed(roles["next_obs"]), widest)
    observed = [role for role in ("obs", "next_obs") if role in steps]
    if isinstance(roles["obs"], str) and all(_are_whole(steps[role]) for role in observed):
        steps |= {role: steps[role].astype(np.int64) for role in observed}
    if schema.actions and "action" in roles:
        steps["action"] = schema.actions.read(table)
    for role in FLAGS:
        if role in roles:
            steps[role] = table[roles[role]].numbers()
    return steps | read_payments(table, roles)


def _in_episodes(steps: Steps, table: Table, schema: Schema, notes: list[str]) -> Steps:
    """The steps by episode and time, with `ends` where anything but a flag marks the last ones."""
    order = order_of(table, schema, notes)
    if schema.stated:
        require_no_repeats(table, schema, steps["obs"])
    if (np.diff(order.rows) < 0).any():
        steps = rows_of(steps, order.rows)
    if order.last is not None:
        steps["ends"] = order.last
    return steps


def _are_whole(values: ndarray) -> bool:
    return bool(np.all(values % 1 == 0) and np.abs(values).max(initial=0) < 2**53)


def _require_filled(
    role: str, values: ndarray, rows: ndarray, table: Table, schema: Schema
) -> None:
    """Refuse the first of the table's `rows` [N] whose `values` [N, ...] hold a NaN."""
    empty = any_in_row(np.isnan(values))
    if not empty.any():
        return
    row = rows[empty].min()
    names = listed(schema.roles[role])
    name = next((name for name in names if table[name].empty()[row]), names[0])
    advice = _FILL_THE_ACTION if role == "action" else "write 1 or 0"
    table[name].require(np.arange(len(table)) != row, advice)


def _last_rows(steps: Steps, count: int, schema: Schema) -> ndarray:
    flags = [steps[role] for role in FLAGS if role in steps]
    return last_of_episodes(steps.get("ends", np.zeros(count, bool)), flags, schema)


def _without_final_rows(steps: Steps, table: Table, schema: Schema, notes: list[str]) -> Steps:
    """A row with no action, at an episode's end, holds only where its last step led.

    Its observation becomes that step's `next_obs`, and its payments and flags become that step's.
    """
    final = ~any_in_row(~np.isnan(steps["action"]))
    if not final.any():
        return steps
    if "ends" in steps:
        last = steps["ends"]
    else:
        last = final.copy()
        if "reward" in steps:
            last &= np.isnan(steps["reward"]).all(axis=1)
        last[-1] |= not final[-1]
    first = np.r_[True, last[:-1]]
    misplaced = final & (first | ~last)
    _require_filled("action", steps["action"][misplaced], steps[_ROW][misplaced], table, schema)
    notes.append(_final_rows_in_words(steps[_ROW][final], int(last.sum()), table))

    rows = np.flatnonzero(~final)
    closing = np.r_[final[1:], False][rows]
    kept = rows_of(steps, rows)
    kept["next_obs"] = steps["obs"][np.where(closing | ~last[rows], rows + 1, rows)]
    kept["ends"] = last[rows] | closing
    for role in steps.keys() & {*RUNNING_ROLES, *FINAL_ROLES, *FLAGS}:
        own = kept[role][closing]
        more = steps[role][final]
        if role in RUNNING_ROLES:
            both = np.nan_to_num(own) + more
        elif role in FLAGS:
            both = np.fmax(own, more)
        else:
            differs = (np.nan_to_num(own) != 0) & ~np.isnan(more) & (own != more)
            require_one_outcome(role, steps[_ROW][final][differs], table, schema)
            both = more
        kept[role][closing] = np.where(np.isnan(more), own, both)
    return kept


def _final_rows_in_words(rows: ndarray, episodes: int, table: Table) -> str:
    """What is assumed of the table's `rows` [M] that end some of so many `episodes`."""
    return (
        f"{len(rows):,} of its {episodes:,} episodes end on a row with no action, as at "
        f"{table.place(int(rows.min()))}. Such a row is no step: it shows where the step before "
        "led, and that step gets what it pays. If nothing was done there, write that as an action. "
        "If it awaits a decision, leave its outcome empty, or mark it as truncated"
    )


def _how_actions_were_chosen(steps: Steps, rows: ndarray, table: Table, schema: Schema) -> Steps:
    """The extra columns of the steps' chances and masks, where the log has them."""
    extras = {}
    if CHANCE in schema.roles:
        extras[CHANCE] = _chances(table, schema, rows)
    masks = schema.masks(table)
    if masks is not None and isinstance(schema.actions, Choices) and "action" in steps:
        extras["action_mask"] = masks[rows]
        allowed = np.ones(len(table), bool)
        allowed[rows] = masks[rows, steps["action"].astype(int) - schema.actions.start]
        table[schema.actions.name].require(allowed, "that is forbidden by the row's mask")
    return extras


def _chances(table: Table, schema: Schema, rows: ndarray) -> ndarray:
    """The chance [N] of the action in each of the `rows`. A decided file's own come first."""
    role = schema.roles[CHANCE]
    highest = 1 if isinstance(schema.actions, Choices) else np.inf  # a density may be any
    if isinstance(role, str):
        chances = table[role].numbers()
    elif role > highest:
        raise InputError(f"columns: action_prob is {role:g}, and a chance is at most 1")
    else:
        own = [
            sheet.numbers(CHANCE) if CHANCE in sheet else np.full(len(sheet), np.nan)
            for sheet in table.sheets
        ]
        chances = np.nan_to_num(np.concatenate(own), nan=role)
    impossible = rows[~((chances[rows] > 0) & (chances[rows] <= highest))]
    if len(impossible):
        name = role if isinstance(role, str) else CHANCE
        raise InputError(
            f"{table.place(impossible.min())}: {name} is no probability of an action that was "
            "taken; fill it in, or leave action_prob out of columns"
        )
    return chances[rows]


def _end_with_outcomes(steps: Steps, last: ndarray, told: Told) -> Told:
    """An episode that has an outcome has terminated, unless the user or a flag says otherwise.

    A lone `done` does not: it only marks the `last` [N] rows.
    """
    if steps.keys() & {"terminated", "truncated"} or told.ends == "truncated":
        return told
    steps.pop("done", None)
    steps["ends"] = last
    return told._replace(ends="terminated")


def _end_where_last_rows_pay(steps: Steps, told: Told, notes: list[str]) -> None:
    """Make true ends of cut-off last rows, if those pay what no other rows do.

    A last row has no next observation, so its own stands in. That is fair for a running reward, but
    a payment that comes only at the end would then be bootstrapped as if it came for ever.
    """
    edges = edges_of(steps, len(steps["reward"]), told, notes)
    inner = steps["reward"][~edges.terminated & ~edges.truncated]
    cut = steps["reward"][edges.truncated]
    if not len(inner):
        return
    unlike = np.count_nonzero((cut < inner.min()) | (cut > inner.max()))
    by_chance = 2 * len(cut) / (len(inner) + 1)
    if unlike > 3 * (by_chance + 1):
        notes.append(
            "its cut-off episodes pay on their last rows what no other row pays, and nothing shows "
            "what came next, so they are taken to end there"
        )
        steps["terminated"] = edges.terminated | edges.truncated
        steps["truncated"] = np.zeros_like(edges.truncated)

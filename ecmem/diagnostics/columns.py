"""What is known of each step, as columns of numbers by name."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.formats.episode_ids import EPISODE_ID
from ecmem.learning.agent import Agent
from ecmem.memory.episodic import EpisodicMemory
from ecmem.returns.rules import discounted_returns
from ecmem.tables.actions import Choices
from ecmem.tables.schema import Schema

TITLES = {
    "target": "Target",
    "lift": "Lift: target \N{MINUS SIGN} one-step target",
    "value": "Critic's value",
    "return": "True return",
    "error": "Value \N{MINUS SIGN} true return",
    "mc_return": "Monte Carlo return",
    "reward": "Reward, as paid",
    "credit": "Credit",
    "reach": "Rewards ahead that the target reaches",
    "priority": "Priority",
    "age": "Steps stored since",
    "time": "Step of the trajectory",
    "trajectory": "Trajectory",
}
SIGNED = ("lift", "error")  # whose zero matters

_RESERVED = (*TITLES, "x", "y")  # the names of a map's own columns
_MAX_MISSING = 0.05  # of a return's discounted weight, beyond the end of what was seen
_MAX_NUMBERS = 64  # in a value of several axes; a larger one is taken for an image


class _Positions(NamedTuple):
    """Where each of a memory's M steps lies in its trajectory. Each array is [M]."""

    trajectory: ndarray  # its number, from 1
    time: ndarray  # the steps before it
    to_cut: ndarray  # the steps from it to a truncation, itself included; 0 if there is none
    last_id: ndarray


def memory_columns(memory: EpisodicMemory, agent: Agent | None) -> dict[str, ndarray]:
    """The columns that need whole trajectories or a sweep: each [M], for all of `memory.ids()`."""
    graph = memory.graph
    ids = memory.ids()
    positions = _positions(memory)
    true_returns = _true_returns(memory, agent, positions)
    columns = _targets(memory, agent)
    columns["return"] = true_returns
    columns["mc_return"] = graph.monte_carlo(graph.store.slots(ids))
    columns["reward"] = graph.oldest_first(graph.store.live("reward"))
    if graph.credit:
        columns["credit"] = graph.oldest_first(graph.earned())
    elif Schema.of(memory):  # a log's learner keeps no credit, but `explain` shows this fit
        fitted = graph.with_fresh_credit()
        if fitted.has_credit_in_use():
            columns["credit"] = graph.oldest_first(fitted.earned())
    columns["priority"] = memory.priorities(ids)
    columns["age"] = ids[-1] - ids
    columns["time"] = positions.time
    columns["trajectory"] = positions.trajectory
    return columns


def step_columns(steps: Batch, memory: EpisodicMemory) -> dict[str, ndarray]:
    """The flags of N `steps`, and each number of their extra columns, action and observation: [N].

    An extra column that is named as one of the map's own becomes extra/NAME. A log's observations
    and actions go by the log's own names, or by obs/NAME or action/NAME where those are taken.
    """
    columns: dict[str, ndarray] = {}
    extras = [key for key in memory.columns if key != EPISODE_ID]
    for key in ("terminated", "truncated", *extras, "action", "obs"):
        name = f"extra/{key}" if key in _RESERVED else key
        columns.update(numbers_in(name, steps[key]))
    schema = Schema.of(memory)
    if not (schema and schema.stated):
        return columns
    for key, named in _by_the_log_s_names(steps, schema).items():
        columns = {name: rows for name, rows in columns.items() if not name.startswith(f"{key}[")}
        for name, rows in named.items():
            is_taken = name in columns or name in _RESERVED or name == "id"
            columns[f"{key}/{name}" if is_taken else name] = rows
    return columns


def _by_the_log_s_names(steps: Batch, schema: Schema) -> dict[str, dict[str, ndarray]]:
    """The columns [N] of `obs`, and those of `action` if the log has names for them."""
    named = {"obs": dict(zip(schema.input_names, steps["obs"].T, strict=True))}
    actions = schema.actions
    if isinstance(actions, Choices):
        labels = actions.decode(steps["action"])
        if actions.are_numbers:
            named["action"] = {actions.name: labels}
        elif len(actions.labels) <= _MAX_NUMBERS:
            named["action"] = {f"{actions.name}={each}": labels == each for each in actions.labels}
    elif actions and actions.names:
        amounts = steps["action"].reshape(len(steps["action"]), -1)
        named["action"] = dict(zip(actions.names, amounts.T, strict=True))
    return named


def numbers_in(name: str, rows: ndarray | Batch | tuple) -> Iterator[tuple[str, ndarray]]:
    """A column [N] for each number in `rows` [N, ...], named as obs[3] or obs/KEY[3]."""
    if isinstance(rows, dict):
        for key, part in rows.items():
            yield from numbers_in(f"{name}/{key}", part)
    elif isinstance(rows, tuple):
        for index, part in enumerate(rows):
            yield from numbers_in(f"{name}[{index}]", part)
    elif rows.ndim == 1:
        yield name, rows
    elif rows.ndim == 2 or rows[0].size <= _MAX_NUMBERS:
        flat = rows.reshape(len(rows), rows[0].size)
        for index, column in enumerate(flat.T):
            yield f"{name}[{index}]", column


def _positions(memory: EpisodicMemory) -> _Positions:
    ids = memory.ids()
    terminated = memory.graph.oldest_first(memory.graph.store.live("terminated"))
    positions = _Positions(*np.zeros((4, len(ids)), np.int64))
    for number, members in enumerate(memory.trajectories(), start=1):
        rows = members - ids[0]
        time = np.arange(len(rows))
        positions.trajectory[rows] = number
        positions.time[rows] = time
        positions.last_id[rows] = members[-1]
        if not terminated[rows[-1]]:
            positions.to_cut[rows] = len(rows) - time
    return positions


def _true_returns(memory: EpisodicMemory, agent: Agent | None, positions: _Positions) -> ndarray:
    """Each step's return [M], or NaN where its trajectory was truncated too soon to know that.

    It is of the credit where that is in use, since the critic learns that. For the first half of
    a truncated trajectory, the critic's value of the last step stands in for the rest, as it does
    in evaluation.
    """
    graph = memory.graph
    rewards = graph.earned() if graph.has_credit_in_use() else graph.store.live("reward")
    chain = graph.linked_steps(rewards)._replace(successors=graph.store.live("successor"))
    mc_returns = graph.oldest_first(discounted_returns(chain, memory.gamma))
    to_cut = positions.to_cut
    seen_enough = (to_cut == 0) | (memory.gamma**to_cut <= _MAX_MISSING)
    returns = np.where(seen_enough, mc_returns, np.nan)
    early = np.flatnonzero(~seen_enough & (positions.time < to_cut))
    if agent is None or not len(early):
        return returns
    last_ids, which_last = np.unique(positions.last_id[early], return_inverse=True)
    last_steps = memory.get(last_ids)
    values = agent.expected_returns(last_steps)
    if values is not None:
        beyond_the_cut = (values - rewards[graph.store.slots(last_ids)])[which_last]
        returns[early] = mc_returns[early] + beyond_the_cut * memory.gamma ** (to_cut[early] - 1)
    return returns


def _targets(memory: EpisodicMemory, agent: Agent | None) -> dict[str, ndarray]:
    """The column `target`, and `lift` and `reach` if the agent has them."""
    if agent is None:
        return {"target": _by_id(memory, memory.graph.store.live("target"))}
    with _same_noise(agent), agent.valuing_once():
        columns = {"target": _by_id(memory, _swept(memory, agent))}
        with _same_noise(agent):
            one_step = agent.one_step_targets()
        with _same_noise(agent):
            reach = agent.reach()
    if one_step is not None:
        columns["lift"] = columns["target"] - one_step
    if reach is not None:
        columns["reach"] = reach
    return columns


def _by_id(memory: EpisodicMemory, targets: ndarray) -> ndarray:
    """Each step's mean target [M], from each critic's in slot order."""
    return memory.graph.oldest_first(targets.reshape(len(targets), -1).mean(axis=1))


def _swept(memory: EpisodicMemory, agent: Agent) -> ndarray:
    """The targets of a fresh sweep, in slot order. The memory's own are left as they were."""
    store = memory.graph.store
    own = store.columns["target"]
    store.columns["target"] = own.copy()
    try:
        with _same_noise(agent):
            agent.sweep()
        return store.live("target")
    finally:
        store.columns["target"] = own


@contextmanager
def _same_noise(agent: Agent) -> Iterator[None]:
    """Lend the agent a generator with a fixed seed.

    Two sweeps then differ by their rules alone, and training's own draws are untouched.
    """
    own = agent.rng
    agent.rng = np.random.default_rng(0)
    try:
        yield
    finally:
        agent.rng = own

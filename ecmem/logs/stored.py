"""From a memory to the arrays that a log's methods take."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import COUNTABLE, MAX_CHOICES, Choices, Switches
from ecmem.core.batches import Batch, rows_of
from ecmem.core.encoders import image_of
from ecmem.core.errors import InputError
from ecmem.core.features import flatten, project, random_projection
from ecmem.core.masks import MASK, allowed
from ecmem.logs.methods.episodes import MIN_EPISODES, Episodes
from ecmem.logs.methods.levels import Levels
from ecmem.memory.episodic import EpisodicMemory
from ecmem.policy.base import Policy
from ecmem.tables.features import MAX_ONE_HOT
from ecmem.tables.rewards import COST
from ecmem.tables.schema import Schema

_MAX_INPUTS = 2000  # of an observation; more are projected at random to a tenth as many
_MAX_AMOUNTS = 2  # continuous actions that can be chosen together
_MAX_STEPS = 1_000_000
_MAX_CELLS = 50_000_000  # of the steps' inputs, or of their values for each level


class StoredLog(NamedTuple):
    """A memory's usable episodes, as `episodes` among `levels` and as the memory's own `steps`.

    `pending` episodes await a payment and are left out. So are `omitted` ones, drawn at random
    where there are more than can be fitted.
    """

    episodes: Episodes
    levels: Levels
    steps: Batch
    pending: int
    omitted: int


def is_tabular(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    """Whether an observation is like a table's row, and the actions are few enough to value each.

    Sparse models of the effects cannot tell hundreds of states apart that share nothing.
    """
    if isinstance(observation_space, spaces.Discrete):
        max_inputs = MAX_ONE_HOT
    elif isinstance(observation_space, spaces.Box) and observation_space.dtype != np.uint8:
        max_inputs = 0 if image_of(observation_space) else _MAX_INPUTS
    else:
        return False
    if not 1 <= spaces.flatdim(observation_space) <= max_inputs:
        return False
    if isinstance(action_space, COUNTABLE):
        return math.prod(Switches(action_space).counts) <= MAX_CHOICES
    return 1 <= math.prod(action_space.shape or ()) <= _MAX_AMOUNTS


def paid_episodes(memory: EpisodicMemory, open_too: bool = False) -> tuple[list[ndarray], int]:
    """The ids of each episode that awaits no payment, and the number of those that do.

    An episode that has not ended is among neither, unless `open_too`.
    """
    store = memory.graph.store
    episodes = memory.trajectories()
    if not episodes:
        return [], 0
    ends = np.cumsum([len(ids) for ids in episodes])
    slots = store.slots(np.concatenate(episodes))
    counted = (store.live("terminated") | store.live("truncated"))[slots[ends - 1]] | open_too
    awaits = np.zeros(len(memory), bool)
    awaits[store.slots(memory.pending())] = True
    pending = np.logical_or.reduceat(awaits[slots], np.append(0, ends[:-1]))
    paid = [episodes[index] for index in np.flatnonzero(counted & ~pending)]
    return paid, int(np.sum(counted & pending))


def read(memory: EpisodicMemory, min_episodes: int, open_too: bool = False) -> StoredLog:
    """The memory's paid episodes, of which there must be `min_episodes`."""
    episodes, pending = paid_episodes(memory, open_too)
    if len(episodes) < min_episodes:
        raise InputError(
            f"this needs at least {min_episodes} of the data's episodes to have ended and been "
            f"paid, and {len(episodes)} have; {pending:,} are pending"
        )
    kept = _within_room(episodes, memory)
    steps = memory.get(np.concatenate(kept))
    times = np.concatenate([np.arange(len(ids)) for ids in kept])
    actions = as_numbers(memory.action_space, steps["action"])
    levels = levels_of(memory.action_space, actions)
    last = np.append(times[1:] == 0, True)
    log = Episodes(
        obs=_inputs(memory.observation_space, steps["obs"]),
        actions=levels.nearest(actions),
        rewards=steps["reward"].astype(float),
        costs=steps.get(COST, np.zeros(len(times))).astype(float),
        times=times,
        allowed=allowed_levels(memory.action_space, levels, len(times), masks_of(steps)),
        probs=_level_probs(steps, levels, actions),
        truncated=last & ~steps["terminated"],
    )
    return StoredLog(log, levels, steps, pending, len(episodes) - len(kept))


def as_numbers(space: spaces.Space, actions: ndarray) -> ndarray:
    """An environment's `actions` [N, ...] as [N, A]: the index of a choice, or the amounts."""
    if isinstance(space, COUNTABLE):
        return Choices(space).encode(np.asarray(actions))[:, None]
    return np.reshape(actions, (len(actions), -1)).astype(float)


def levels_of(space: spaces.Space, actions: ndarray) -> Levels:
    """Every choice of a countable space, or some of the logged amounts `actions` [N, A]."""
    if isinstance(space, COUNTABLE):
        return Levels.of_choices(Choices(space).size)
    return Levels.of_amounts(actions)


def allowed_levels(space: spaces.Space, levels: Levels, rows: int, mask: ndarray | None) -> ndarray:
    """Which levels [rows, K] the action `mask` [rows, M] allows."""
    if levels.continuous:
        return np.ones((rows, len(levels)), bool)
    return Choices(space).allowed(rows, mask)


def masks_of(steps: Batch) -> ndarray | None:
    return allowed(steps[MASK]) if MASK in steps else None


def level_labels(memory: EpisodicMemory, levels: Levels) -> list:
    """Each level in the log's own words, or else as the environment takes it."""
    if levels.continuous:
        amounts = [[float(f"{amount:.7g}") for amount in row] for row in levels.values]
        return [row[0] if len(row) == 1 else tuple(row) for row in amounts]
    actions = Choices(memory.action_space).decode(np.arange(len(levels)))
    schema = Schema.of(memory)
    if schema and schema.actions and schema.labels:
        actions = schema.actions.decode(actions)
    return [tuple(action) if isinstance(action, list) else action for action in actions.tolist()]


def actions_along(policy: Policy, stored: StoredLog, with_history: bool = True) -> ndarray:
    """The policy's greedy action [N, ...] at each step, after what the log did before it."""
    steps = stored.steps
    log = stored.episodes
    masks = masks_of(steps)
    state = policy.initial_state(log.count) if with_history else None
    if state is None:
        return policy(steps["obs"], None, masks).action
    actions = np.empty_like(steps["action"])
    for rows in log.by_time:
        obs = rows_of({"obs": steps["obs"]}, rows)["obs"]
        own = state[log.ids[rows]]
        actions[rows] = policy(obs, own, None if masks is None else masks[rows]).action
        taken = policy.codec.encode(steps["action"][rows])
        state[log.ids[rows]] = policy.next_state(own, obs, taken)
    return actions


def _within_room(episodes: list[ndarray], memory: EpisodicMemory) -> list[ndarray]:
    """All of the episodes, or a random part if all would take too much time or RAM."""
    width = max(spaces.flatdim(memory.observation_space), 4 * spaces.flatdim(memory.action_space))
    room = min(_MAX_STEPS, _MAX_CELLS // width)
    order = np.random.default_rng(0).permutation(len(episodes))
    totals = np.cumsum([len(episodes[index]) for index in order])
    count = max(int(np.searchsorted(totals, room, side="right")), MIN_EPISODES)
    return [episodes[index] for index in np.sort(order[:count])]


def _inputs(space: spaces.Space, obs: ndarray | Batch) -> ndarray:
    flat = flatten(space, obs)
    if flat.shape[1] <= _MAX_INPUTS:
        return flat
    rng = np.random.default_rng(0)
    return project(flat, random_projection(flat.shape[1], _MAX_INPUTS // 10, rng))


def _level_probs(steps: Batch, levels: Levels, actions: ndarray) -> ndarray:
    """The log's own probability [N] of each step's level, or NaN.

    That of one amount is a density, which is multiplied by its level's width. The levels of several
    amounts have no known size.
    """
    probs = np.asarray(steps.get("action_prob", np.full(len(actions), math.nan)), float).ravel()
    probs = np.where(probs > 0, probs, math.nan)
    if not levels.continuous:
        return probs
    if actions.shape[1] > 1:
        return np.full(len(actions), math.nan)
    if levels.covers_exactly(actions):
        return probs
    middles = levels.values[:-1, 0] / 2 + levels.values[1:, 0] / 2
    widths = np.diff([actions.min(), *middles, actions.max()])
    return probs * widths[levels.nearest(actions)]

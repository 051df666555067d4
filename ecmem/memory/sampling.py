"""Drawing from linked transitions: steps, sequences and contrastive triples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch, leaves_of, rows_of
from ecmem.core.errors import InputError, number_within, whole_number
from ecmem.core.fields import Field
from ecmem.core.masks import NEXT_MASK
from ecmem.memory.graph import Graph
from ecmem.memory.storage.priorities import draw_across
from ecmem.memory.storage.readers import chains_from, n_step_rewards
from ecmem.memory.triples import draw_triples

SERVED = "served"  # the column that counts a step's draws as anchor, positive and negative
_SERVED_KIND = (np.int32, (3,))

RECENT_SHARE = 0.5  # of the draws, that are from the `recent` steps alone

# What an n-step transition takes from its last step, and not from its first.
_FROM_LAST_STEP = ("next_obs", "next_id", NEXT_MASK, "terminated", "truncated")

# Reads steps with the rewards that are to be learnt from; hindsight gives them other goals too. It
# is given the slots [N] of trajectory slices laid end to end, and each row's next row [N] or -1.
Relabelled = Callable[[ndarray, ndarray], Batch]


def check_draw(stored: int, n: int, beta: float, replace: bool = True) -> tuple[int, float]:
    """`n` and `beta`, checked for a draw from `stored` steps."""
    if not stored:
        raise InputError("cannot sample from an empty memory; add steps first")
    n = whole_number("n", n)
    beta = number_within("beta", beta, 0)
    if n > stored and not replace:
        raise InputError(f"cannot draw {n} steps without repeats from {stored}; add steps first")
    return n, beta


def recent_slots(graph: Graph, recent: int, prioritized: bool) -> tuple[int, int]:
    """The first slot of the newest `recent` steps, and their number: 0 if they are all steps."""
    recent = whole_number("recent", recent, 0)
    if recent and prioritized:
        raise InputError("recent and prioritized each say which steps to favour; give only one")
    if not 0 < recent < len(graph):
        return 0, 0
    return int(graph.store.slots(graph.store.next_id - recent)), recent


def draw(
    graph: Graph,
    n: int,
    prioritized: bool,
    beta: float,
    replace: bool = True,
    inverse: bool = False,
    recent: int = 0,
) -> tuple[ndarray, ndarray]:
    """The slots [n] of random steps, and their importance weights [n]."""
    n, beta = check_draw(len(graph), n, beta, replace)
    first_recent, recent_count = recent_slots(graph, recent, prioritized)
    if recent and not replace:
        raise InputError("recent may draw a step twice; leave it or replace=False out")
    if not prioritized:
        slots = graph.rng.choice(len(graph), n, replace)
        if recent_count:
            places = graph.rng.integers(recent_count, size=n)
            is_recent = graph.rng.random(n) < RECENT_SHARE
            slots = np.where(is_recent, (first_recent + places) % len(graph), slots)
        return slots, np.ones(n)
    priorities = graph.prioritized()
    if inverse:
        priorities = priorities.inverse(len(graph))
    if not replace:
        _, slots, weights = draw_across([priorities], n, beta, replace=False, rng=graph.rng)
        return slots, weights
    slots, masses = priorities.draw(n, graph.rng)
    return slots, priorities.weights(masses, beta)


def read_ahead(
    graph: Graph, slots: ndarray, n_step: int | None, relabelled: Relabelled | None = None
) -> Batch:
    """A batch of the steps in `slots` [N]; with `n_step`, of n-step transitions from them.

    An n-step or relabelled batch has a `discount` [N], the factor on the value at `next_obs`.
    """
    if relabelled:
        n_step = min(n_step or 1, len(graph))
        chains, following, first_rows = chains_from(graph.known_successors(), slots, n_step)
        steps = relabelled(chains, following)
        following = np.where(steps["terminated"], -1, following)  # a new goal may end it sooner
        rewards, discounts, last_rows = n_step_rewards(
            steps["reward"], following, first_rows, n_step, graph.gamma
        )
        outcomes = {key: steps[key] for key in _FROM_LAST_STEP if key in steps}
        batch = rows_of(steps, first_rows) | rows_of(outcomes, last_rows)
    elif n_step:
        rewards, discounts, last_slots = n_step_rewards(
            graph.earned(), graph.known_successors(), slots, n_step, graph.gamma
        )
        batch = graph.read(slots, ends=last_slots)
    else:
        return graph.read(slots)
    batch["reward"] = rewards
    batch["discount"] = np.where(batch["terminated"], 0.0, discounts)
    return batch


def next_actions(graph: Graph, next_ids: ndarray) -> Any:
    """The actions [N, ...] of the steps `next_ids` [N], with zeros for an id of -1."""
    slots = graph.store.slots(np.maximum(next_ids, graph.store.first_id))
    actions = graph.read_actions(slots)
    _zero_rows(actions, next_ids < 0)
    return actions


def sequences(graph: Graph, first_slots: ndarray, length: int) -> Batch:
    """A batch [N, length, ...] of the steps from each of `first_slots` [N] on, with `valid`."""
    successors = graph.store.live("successor")
    slots = np.full((len(first_slots), length), -1)
    slots[:, 0] = first_slots
    for t in range(1, length):
        previous = slots[:, t - 1]
        slots[:, t] = np.where(previous >= 0, successors[previous], -1)
    valid = slots >= 0
    batch = _unflatten(graph.read(np.maximum(slots, 0).ravel()), slots.shape)
    _zero_rows(batch, ~valid)
    batch["id"][~valid] = -1
    batch["next_id"][~valid] = -1
    batch["valid"] = valid
    return batch


def triples(graph: Graph, n: int, swap: bool) -> dict[str, Any]:
    """Batches `anchor`, `positive` and `negative` of `n` steps each, and `swapped` [n]."""
    n, _ = check_draw(len(graph), n, beta=0)
    store = graph.store
    if SERVED in graph.extras and graph.extras[SERVED] != Field.of(SERVED, _SERVED_KIND):
        raise InputError(f"triples are counted in a column {SERVED!r}; rename your own")
    anchors, positives, negatives = draw_triples(
        store.live("successor"), store.live("predecessor"), n, graph.rng
    )
    swapped = np.zeros(n, bool)
    if swap:
        swapped[graph.rng.choice(n, n // 2, replace=False)] = True
    roles = {
        "anchor": np.where(swapped, positives, anchors),
        "positive": np.where(swapped, anchors, positives),
        "negative": negatives,
    }
    if SERVED not in graph.extras:
        graph.add_column(SERVED, _SERVED_KIND)
    for index, slots in enumerate(roles.values()):
        np.add.at(store.columns[SERVED][:, index], slots, 1)
    batches = {role: graph.read(slots) for role, slots in roles.items()}
    return {**batches, "swapped": swapped}


def _zero_rows(batch: Batch | ndarray, mask: ndarray) -> None:
    for array in leaves_of(batch):
        array[mask] = 0


def _unflatten(batch: Batch | ndarray, shape: tuple[int, ...]) -> Any:
    """The batch with `shape` in place of the first axis of each array."""
    if isinstance(batch, dict):
        return {name: _unflatten(values, shape) for name, values in batch.items()}
    return batch.reshape(*shape, *batch.shape[1:])

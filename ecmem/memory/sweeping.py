"""Targets for linked transitions: by a sweep of all of them, or of windows that are drawn."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.batches import Batch, rows_of
from ecmem.core.errors import InputError, whole_number
from ecmem.core.fields import Field, as_numbers
from ecmem.core.masks import NEXT_MASK
from ecmem.memory.graph import Graph
from ecmem.memory.merging import find_nodes
from ecmem.memory.sampling import Relabelled, check_draw, recent_slots
from ecmem.memory.windows import draw_windows, effective_masses
from ecmem.returns.rules import Estimates, Rule, Steps, keywords_of

# From next observations [N, ...] to values [N] or [N, K], or to `Estimates`.
ValueFunction = Callable[..., Any]

_VALUE_KEYWORDS = {"next_action", NEXT_MASK}  # that a value function may ask for


@dataclass(frozen=True)
class OfOtherInputs:
    """A value function that takes something else in place of the next observations.

    Attributes:
        value_fn: is called on what `read` gives.
        read: from the slots [N] of steps to what stands for their next observations [N, ...].
    """

    value_fn: ValueFunction
    read: Callable[[ndarray], ndarray]

    def __call__(self, slots: ndarray, **keywords: ndarray) -> ArrayLike | Estimates:
        return self.value_fn(self.read(slots), **keywords)


class DrawnWindows(NamedTuple):
    """Windows of linked steps, laid end to end in M rows.

    The first N rows are the draw. The others complete its last window, and are swept but not kept.
    """

    slots: ndarray  # [M]
    following: ndarray  # [M], each row's next row, or -1
    weight: ndarray  # [N], the importance weights
    rows: Batch  # `next_obs`, `next_action`, `reward` and `terminated`; when relabelled, all else


# Sweeps of the whole memory. An array [T] has a row for every step, in slot order.


def sweep(
    graph: Graph, value_fn: ValueFunction | ndarray | Estimates, rule: Rule, rewards: ndarray
) -> None:
    """Store every step's target. `value_fn` may be the values, in the order of the ids."""
    if graph.merge:
        rule.require_mergeable()
    if not len(graph):
        return
    if not callable(value_fn):
        value_fn = _in_slot_order(graph, _as_estimates(value_fn, len(graph), rule))
    new_targets = targets(graph, value_fn, rule, rewards)
    _reshape_target_column(graph, new_targets.shape[1:])
    graph.store.fill("target", new_targets)


def _in_slot_order(graph: Graph, oldest_first: Estimates) -> Estimates:
    shift = graph.store.oldest_slot
    if not shift:
        return oldest_first
    parts = [None if part is None else np.roll(part, shift, axis=0) for part in oldest_first]
    return Estimates(*parts)


def targets(
    graph: Graph, value_fn: ValueFunction | Estimates, rule: Rule, rewards: ndarray
) -> ndarray:
    """Every step's target, [T] or [T, K], from rewards [T]. Nothing is stored."""
    if graph.merge:
        return _merged_targets(graph, value_fn, rule, rewards)
    steps = graph.linked_steps(rewards)
    estimates = _estimate(graph, value_fn, rule)
    _require_finite(graph, estimates.values, steps.terminated)
    batch = graph.read(np.arange(len(graph))) if rule.reads_steps else None
    return rule.targets(steps, estimates, graph.gamma, batch)


def _merged_targets(
    graph: Graph, value_fn: ValueFunction | Estimates, rule: Rule, rewards: ndarray
) -> ndarray:
    """The targets [T] where equal observations are one node, which `value_fn` sees just once."""
    from ecmem.returns.fixed_point import build_model, node_returns  # SciPy is slow to load

    node_count, nodes, pairs, next_nodes = find_nodes(
        graph.store, graph.links, graph.action_fields.fields
    )
    terminated = graph.store.live("terminated")
    arrivals = np.full(node_count, -1)  # for each node, one step that bootstraps from it
    arrivals[next_nodes[~terminated]] = np.flatnonzero(~terminated)
    needs_value = arrivals >= 0
    slots = arrivals[needs_value]

    estimates = _estimate(graph, value_fn, rule, slots)
    if estimates.values.ndim > 1 or estimates.trace is not None or estimates.bonus is not None:
        raise InputError("a merged memory takes one value for each step, and no trace or bonus")
    _require_finite(graph, estimates.values, terminated[slots], slots)
    values = np.zeros(node_count)
    values[needs_value] = estimates.values

    discounts = np.where(terminated, 0.0, graph.gamma)
    model = build_model(node_count, nodes, pairs, rewards, discounts, next_nodes)
    rise, fall = rule.weights
    returns = node_returns(model, values, rise, fall, rule.horizon)
    return rewards + discounts * returns[next_nodes]


def reach(graph: Graph, value_fn: ValueFunction, rule: Rule, rewards: ndarray) -> ndarray:
    """The effective horizon [T] of each step's target, in rewards.

    Adding ε to every reward raises an h-step return by ε·(1 - γ^h) / (1 - γ). That is solved for
    h, so it serves any rule, and a mixture of horizons gets one in between.
    """
    gamma = graph.gamma
    estimates = _estimate(graph, value_fn, rule)
    before = targets(graph, estimates, rule, rewards)
    epsilon = 1e-7 * (1 + np.abs(before).max())
    after = targets(graph, estimates, rule, rewards + epsilon)
    slopes = ((after - before) / epsilon).reshape(len(graph), -1)[:, 0]
    if 0 < gamma < 1:
        gamma_to_the_h = np.maximum(1 - slopes * (1 - gamma), 1e-6)
        horizons = np.log(gamma_to_the_h) / np.log(gamma)
    else:
        horizons = slopes
    return np.clip(horizons, 1, len(graph))


def whole_returns(graph: Graph, value_fn: ValueFunction) -> ndarray:
    """Monte Carlo returns [T], which bootstrap only where a trajectory stops without ending."""
    monte_carlo = Rule("blend", blend=1)
    tail_slots = graph.links.tail_slots[: graph.links.tail_count].astype(np.int64)
    values = np.zeros(len(graph))
    values[tail_slots] = _estimate(graph, value_fn, monte_carlo, tail_slots).values
    steps = graph.linked_steps(graph.earned())._replace(successors=graph.store.live("successor"))
    return monte_carlo.targets(steps, Estimates(values), graph.gamma)


def compare_values(graph: Graph, q_fn: Callable[[Batch], ArrayLike], slots: ndarray) -> Batch:
    """A critic's `value` of the steps in `slots` [N], beside their targets and returns."""
    store = graph.store
    result = Field.of("q_fn's result", float)
    values = np.empty(len(slots))
    for chunk in graph.chunks(len(slots)):
        values[chunk] = result.check(q_fn(graph.read(slots[chunk])), len(slots[chunk]))
    last_slots = _last_slots(store.live("successor"))
    return {
        "id": store.ids(slots),
        "value": values,
        "target": store.columns["target"][slots],
        "mc_return": graph.monte_carlo(slots),
        "complete": store.columns["terminated"][last_slots[slots]],
    }


def _last_slots(successors: ndarray) -> ndarray:
    """The last slot [T] of each step's trajectory, by pointer jumping."""
    ahead = np.where(successors < 0, np.arange(len(successors)), successors)
    while not np.array_equal(twice_as_far := ahead[ahead], ahead):
        ahead = twice_as_far
    return ahead


# Sweeps of drawn windows. The three stages are apart, since a learner may hold the value function
# in one process and the steps in another: `windows`, then `ask`, then `sweep_windows`.


def windows(
    graph: Graph,
    n: int,
    window: int,
    prioritized: bool,
    beta: float,
    relabelled: Relabelled | None = None,
    recent: int = 0,
) -> DrawnWindows:
    """Draw `n` rows, in windows of at most `window` linked steps."""
    n, beta = check_draw(len(graph), n, beta)
    width = min(whole_number("window", window), len(graph))
    successors = graph.store.live("successor")
    predecessors = graph.store.live("predecessor")
    newest = recent_slots(graph, recent, prioritized)
    if prioritized:
        priorities = graph.prioritized()
        tree = (priorities.sums, priorities.masses)
        slots, following = draw_windows(successors, predecessors, tree, newest, n, width, graph.rng)
        masses = effective_masses(
            successors, predecessors, priorities.masses, slots, following, width
        )
        weights = priorities.weights(masses, beta)[:n]
    else:
        slots, following = draw_windows(successors, predecessors, None, newest, n, width, graph.rng)
        weights = np.ones(n)

    rows = _value_inputs(graph, slots, successors=slots[following])
    if relabelled:
        rows |= relabelled(slots, following)
    else:
        rows["reward"] = graph.earned()[slots]
        rows["terminated"] = graph.store.columns["terminated"][slots]
    if graph.payments.in_use:
        following = np.where(graph.known_successors()[slots] < 0, -1, following)
    return DrawnWindows(slots, following, graph.mask_unknown(slots[:n], weights), rows)


def sweep_windows(graph: Graph, drawn: DrawnWindows, estimates: Estimates, rule: Rule) -> Batch:
    """The N drawn rows with their `target` and `weight`, shuffled. The targets are stored too."""
    slots, following, weights, rows = drawn
    n = len(weights)
    steps = Steps(rows["reward"], rows["terminated"], following)
    _require_finite(graph, estimates.values, steps.terminated, slots)
    full_rows = None
    if "id" in rows:  # relabelling has read every column
        full_rows = rows
    elif rule.reads_steps:
        full_rows = graph.read(slots)
    new_targets = rule.targets(steps, estimates, graph.gamma, full_rows)

    # A target for a hindsight goal is not that of the stored step.
    to_store = np.flatnonzero(~rows["relabelled"][:n]) if "relabelled" in rows else slice(n)
    _reshape_target_column(graph, new_targets.shape[1:])
    graph.store.columns["target"][slots[to_store]] = new_targets[to_store]

    order = graph.rng.permutation(n)
    batch = graph.read(slots[order]) if full_rows is None else rows_of(full_rows, order)
    batch["target"] = new_targets[order]
    batch["weight"] = weights[order]
    return batch


def _reshape_target_column(graph: Graph, shape: tuple[int, ...]) -> None:
    """Give each step's target that shape. If it had another, the stored targets are dropped."""
    if graph.store.columns["target"].shape[1:] != shape:
        graph.store.add_column("target", Field.of("target", (float, shape)))
        graph.store.live("target")[:] = np.nan


# Calling a value function


def evaluated(graph: Graph, value_fn: ValueFunction, rule: Rule) -> ValueFunction:
    """That function, asked once about all steps, for several sweeps of the memory as it is now."""
    estimates = _estimate(graph, value_fn, rule)
    return OfOtherInputs(estimates.of_rows, read=lambda slots: slots)


def _estimate(
    graph: Graph, value_fn: ValueFunction | Estimates, rule: Rule, slots: ndarray | None = None
) -> Estimates:
    """The estimates at the next observations of the steps in `slots`, or of all steps."""
    if isinstance(value_fn, Estimates):
        return value_fn if slots is None else value_fn.of_rows(slots)
    if slots is None:
        slots = np.arange(len(graph))
    if not len(slots):
        return Estimates(np.zeros(0))
    columns: dict[str, ndarray] = {}
    for chunk in graph.chunks(len(slots)):
        part = slots[chunk]
        inputs = _value_inputs(graph, part, graph.store.columns["successor"][part])
        for name, rows in ask(value_fn, inputs, len(part), rule, part)._asdict().items():
            if rows is None:
                continue
            if chunk.start == 0:
                columns[name] = np.empty((len(slots), *rows.shape[1:]))
            columns[name][chunk] = rows
    return Estimates(**columns)


def _value_inputs(graph: Graph, slots: ndarray, successors: ndarray) -> Batch:
    """What a value function may be given. Without a successor, `next_action` means nothing."""
    inputs = {
        "next_obs": graph.read_next_obs(slots),
        "next_action": graph.read_actions(np.maximum(successors, 0)),
    }
    if NEXT_MASK in graph.extras:
        inputs |= graph.store.read([NEXT_MASK], slots)
    return inputs


def ask(
    value_fn: ValueFunction, rows: Batch, count: int, rule: Rule, slots: ndarray | None = None
) -> Estimates:
    """Call `value_fn` on `count` rows, with the keywords that it names, and check its result.

    Only `OfOtherInputs` needs the rows' `slots`.
    """
    inputs = rows["next_obs"]
    users_function = value_fn
    if isinstance(value_fn, OfOtherInputs):
        inputs = slots
        users_function = value_fn.value_fn
    names = keywords_of(users_function, after=1) & _VALUE_KEYWORDS & rows.keys()
    result = value_fn(inputs, **{name: rows[name] for name in names})
    return _as_estimates(result, count, rule)


def _as_estimates(result: ArrayLike | Estimates, count: int, rule: Rule) -> Estimates:
    """A value function's result for `count` rows, checked, as float64 arrays."""
    given = result if isinstance(result, Estimates) else Estimates(result)
    values = as_numbers("value_fn's result", given.values)
    if values.ndim > 1 and values.shape[-1] == 1:
        values = values[..., 0]
    columns = values.shape[1:2] if rule.takes_columns else rule.value_shape
    if values.shape != (count, *columns):
        raise InputError(
            f"value_fn gave shape {np.shape(given.values)}, "
            f"but rule {rule.name!r} needs {(count, *columns)}"
        )
    return Estimates(
        values=np.require(values, np.float64, ["C_CONTIGUOUS", "WRITEABLE"]),
        trace=_optional_column("trace", given.trace, count),
        bonus=_optional_column("bonus", given.bonus, count),
    )


def _optional_column(name: str, rows: ArrayLike | None, count: int) -> ndarray | None:
    if rows is None:
        return None
    return np.array(Field.of(name, float).check(rows, count))


def _require_finite(
    graph: Graph, values: ndarray, terminated: ndarray, slots: ndarray | None = None
) -> None:
    """Refuse values [N] or [N, K] that are not finite, save after a terminated step."""
    if np.isfinite(values).all():
        return
    finite = np.isfinite(values.reshape(len(values), -1)).all(axis=1)
    bad_rows = np.flatnonzero(~finite & ~terminated)
    if len(bad_rows):
        bad_slots = bad_rows if slots is None else slots[bad_rows]
        step_id = graph.store.ids(bad_slots)[0]
        value = values[bad_rows[0]]
        raise InputError(f"value_fn gave {value} for step {step_id}; no target changed")

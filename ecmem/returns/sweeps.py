"""Backward sweeps over T steps of any number of interleaved trajectories.

    rewards     [T]
    values      [T], or [T, 2] for twins: the value at each step's next observation
    terminated  [T]
    successors  [T]  the index of the step that follows, or -1
    start            the index of the oldest step. Time runs on from there and wraps, as in a ring
    rise, fall       λ where the successor's return is above the value, and where below; rise ≥ fall
    trace       [T]  or None: a factor on λ for each step. 0 cuts the trajectory after the step
    bonus       [T]  or None: added to the successor's return where a step uses it

With c = γ·(1 - terminated), a step without a successor has R = r + c·v, and any other has

    R = r + c·((1 - λ)·v + λ·(R' + bonus)).

So rise = 1 and fall = 0 take the best return over all horizons, and rise = fall is Peng's Q(λ).

Indices below zero count from the end, which is how the loops pass the ring's seam.
"""

import itertools

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel


@kernel
def _at(optional: ndarray | None, index: int, default: float) -> float:
    return default if optional is None else optional[index]


@kernel
def _backup(reward: float, gamma: float, value: float, lambda_: float, next_return: float) -> float:
    """r + γ·((1 - λ)·v + λ·R')."""
    # Grouped so that one product and one sum are all that wait for the successor's return.
    return (reward + gamma * (1.0 - lambda_) * value) + gamma * lambda_ * next_return


@kernel
def _asymmetric_backup(
    reward: float, gamma: float, value: float, rise: float, fall: float, next_return: float
) -> float:
    """`_backup` with λ = rise if R' > v, and λ = fall otherwise."""
    # With rise ≥ fall, the greater of the two is the one that applies, and needs no branch.
    return max(
        _backup(reward, gamma, value, rise, next_return),
        _backup(reward, gamma, value, fall, next_return),
    )


@kernel
def _fill_chain(successors: ndarray, first: int, chain: ndarray) -> int:
    """Fill `chain` with `first` and the steps after it, and return how many there were."""
    chain[0] = first
    length = 1
    step = successors[first]
    while length < len(chain) and step >= 0:
        chain[length] = step
        length += 1
        step = successors[step]
    return length


@kernel
def sweep(
    rewards: ndarray,
    values: ndarray,
    terminated: ndarray,
    successors: ndarray,
    start: int,
    gamma: float,
    rise: float,
    fall: float,
    trace: ndarray | None,
    bonus: ndarray | None,
) -> ndarray:
    """The returns [T] with no horizon, in O(T)."""
    returns = np.empty(len(rewards))
    # A step's successor is mostly the step just done, whose return is then still in a register.
    latest_step = -1
    latest_return = 0.0
    for step in range(start - 1, start - 1 - len(rewards), -1):
        value = values[step]
        successor = successors[step]
        if successor < 0:
            latest_return = rewards[step] + (0.0 if terminated[step] else gamma * value)
        else:
            next_return = latest_return if successor == latest_step else returns[successor]
            if bonus is not None:
                next_return += bonus[step]
            factor = _at(trace, step, 1.0)
            latest_return = _asymmetric_backup(
                rewards[step], gamma, value, factor * rise, factor * fall, next_return
            )
        returns[step] = latest_return
        latest_step = step if step >= 0 else step + len(rewards)
    return returns


@kernel
def sweep_within(
    rewards: ndarray,
    values: ndarray,
    terminated: ndarray,
    successors: ndarray,
    horizon: int,
    gamma: float,
    rise: float,
    fall: float,
    trace: ndarray | None,
    bonus: ndarray | None,
) -> ndarray:
    """The returns [T] that look at most `horizon` rewards ahead, in O(T·horizon)."""
    returns = np.empty(len(rewards))
    chain = np.empty(horizon, np.int64)
    for first in range(len(rewards)):
        length = _fill_chain(successors, first, chain)
        last = chain[length - 1]
        total = rewards[last] + (0.0 if terminated[last] else gamma * values[last])
        for position in range(length - 2, -1, -1):
            step = chain[position]
            next_return = total + _at(bonus, step, 0.0)
            factor = _at(trace, step, 1.0)
            total = _asymmetric_backup(
                rewards[step], gamma, values[step], factor * rise, factor * fall, next_return
            )
        returns[first] = total
    return returns


@kernel
def sweep_twin(
    rewards: ndarray,
    values: ndarray,
    terminated: ndarray,
    successors: ndarray,
    start: int,
    horizon: int,
    gamma: float,
    trace: ndarray | None,
    bonus: ndarray | None,
) -> ndarray:
    """Double estimation over horizons: the returns [T] of GEM's twin rule (Hu et al., 2021).

    The selector `values[:, 0]` picks the horizon at which its own return is highest, and the result
    is the return of the evaluator `values[:, 1]` at that horizon. `horizon` 0 stands for no limit.
    """
    selector_returns = np.empty(len(rewards))
    evaluator_returns = np.empty(len(rewards))
    chain = np.empty(max(horizon, 1), np.int64)
    for first in range(start - 1, start - 1 - len(rewards), -1):
        length = _fill_chain(successors, first, chain)
        selected = -np.inf  # the selector's return of the step after, if there is one
        evaluated = 0.0  # and the evaluator's
        if horizon == 0 and successors[first] >= 0:
            selected = selector_returns[successors[first]]
            evaluated = evaluator_returns[successors[first]]
        for position in range(length - 1, -1, -1):
            step = chain[position]
            reward = rewards[step]
            extra = _at(bonus, step, 0.0)
            selector_value = values[step, 0]
            evaluator_value = values[step, 1]
            if terminated[step]:
                selected = evaluated = reward
            elif selected + extra > selector_value:  # a tie goes to the shorter horizon
                lambda_ = _at(trace, step, 1.0)
                selected = _backup(reward, gamma, selector_value, lambda_, selected + extra)
                evaluated = _backup(reward, gamma, evaluator_value, lambda_, evaluated + extra)
            else:
                selected = reward + gamma * selector_value
                evaluated = reward + gamma * evaluator_value
        selector_returns[first] = selected
        evaluator_returns[first] = evaluated
    return evaluator_returns


@kernel
def _trajectory_order(successors: ndarray, start: int) -> tuple[ndarray, ndarray]:
    """The steps [T], a trajectory at a time, and the bounds of the trajectories among them."""
    order = np.empty(len(successors), np.int64)
    seen = np.zeros(len(successors), np.bool_)
    bounds = [0]
    filled = 0
    for offset in range(len(successors)):
        step = (start + offset) % len(successors)
        if not seen[step]:
            length = _fill_chain(successors, step, order[filled:])
            seen[order[filled : filled + length]] = True
            filled += length
            bounds.append(filled)
    return order, np.array(bounds)


def trajectories(successors: ndarray, start: int = 0) -> list[ndarray]:
    """The indices of each trajectory in time order, the one that began first coming first."""
    order, bounds = _trajectory_order(successors, start)
    return [order[begin:end] for begin, end in itertools.pairwise(bounds.tolist())]

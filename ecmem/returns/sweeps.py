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

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel


@kernel
def _at(optional: ndarray | None, index: int, default: float) -> float:
    return default if optional is None else optional[index]


@kernel
def _back_up(reward: float, discount: float, value: float, weight: float, onward: float) -> float:
    # Grouped so that one product and one sum are all that wait for the successor's return.
    return (reward + discount * (1.0 - weight) * value) + discount * weight * onward


@kernel
def _better(
    reward: float, discount: float, value: float, rise: float, fall: float, onward: float
) -> float:
    # With rise ≥ fall, the greater of the two is the one that applies, and needs no branch.
    return max(
        _back_up(reward, discount, value, rise, onward),
        _back_up(reward, discount, value, fall, onward),
    )


@kernel
def _chain(successors: ndarray, first: int, steps: ndarray) -> int:
    """Fill `steps` with `first` and the steps after it, and return how many there were."""
    length, step = 1, successors[first]
    steps[0] = first
    while length < len(steps) and step >= 0:
        steps[length] = step
        length, step = length + 1, successors[step]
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
    latest, latest_return = -1, 0.0
    for step in range(start - 1, start - 1 - len(rewards), -1):
        value, successor = values[step], successors[step]
        if successor < 0:
            latest_return = rewards[step] + (0.0 if terminated[step] else gamma * value)
        else:
            onward = latest_return if successor == latest else returns[successor]
            if bonus is not None:
                onward += bonus[step]
            reward, share = rewards[step], _at(trace, step, 1.0)
            latest_return = _better(reward, gamma, value, share * rise, share * fall, onward)
        returns[step] = latest_return
        latest = step if step >= 0 else step + len(rewards)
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
    steps = np.empty(horizon, np.int64)
    for first in range(len(rewards)):
        length = _chain(successors, first, steps)
        last = steps[length - 1]
        total = rewards[last] + (0.0 if terminated[last] else gamma * values[last])
        for position in range(length - 2, -1, -1):
            step = steps[position]
            onward = total + _at(bonus, step, 0.0)
            reward, share = rewards[step], _at(trace, step, 1.0)
            total = _better(reward, gamma, values[step], share * rise, share * fall, onward)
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
    """The other estimator's return [T] at the horizon that is best by `values[:, 0]`.

    Both estimators' returns at that horizon are carried back. `horizon` 0 stands for none.
    """
    chooser, judge = np.empty(len(rewards)), np.empty(len(rewards))
    steps = np.empty(max(horizon, 1), np.int64)
    for first in range(start - 1, start - 1 - len(rewards), -1):
        length = _chain(successors, first, steps)
        onward, judged = -np.inf, 0.0
        if horizon == 0 and successors[first] >= 0:
            onward, judged = chooser[successors[first]], judge[successors[first]]
        for position in range(length - 1, -1, -1):
            step = steps[position]
            reward, extra = rewards[step], _at(bonus, step, 0.0)
            own, other = values[step, 0], values[step, 1]
            if terminated[step]:
                onward = judged = reward
            elif onward + extra > own:  # strictly, so that a tie goes to the shorter horizon
                weight = _at(trace, step, 1.0)
                onward = _back_up(reward, gamma, own, weight, onward + extra)
                judged = _back_up(reward, gamma, other, weight, judged + extra)
            else:
                onward, judged = reward + gamma * own, reward + gamma * other
        chooser[first], judge[first] = onward, judged
    return judge


@kernel
def _trajectory_order(successors: ndarray, start: int) -> tuple[ndarray, ndarray]:
    order, seen = np.empty(len(successors), np.int64), np.zeros(len(successors), np.bool_)
    ends, filled = [0], 0
    for age in range(len(successors)):
        step = (start + age) % len(successors)
        if not seen[step]:
            length = _chain(successors, step, order[filled:])
            seen[order[filled : filled + length]] = True
            filled += length
            ends.append(filled)
    return order, np.array(ends)


def trajectories(successors: ndarray, start: int = 0) -> list[ndarray]:
    """The indices of each trajectory in time order, the one that began first coming first."""
    order, ends = _trajectory_order(successors, start)
    return np.split(order, ends[1:])[:-1]

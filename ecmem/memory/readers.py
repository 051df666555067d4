"""Sums of rewards along links."""

import numpy as np
from numpy import ndarray

from ecmem.compiled import kernel


@kernel
def n_step_rewards(
    rewards: ndarray, successors: ndarray, slots: ndarray, n_step: int, gamma: float
) -> tuple[ndarray, ndarray, ndarray]:
    """From each slot, over h ≤ n_step steps: Σ γ^k·r[k], γ^h, and the slot of the last step."""
    totals, discounts, lasts = np.empty(len(slots)), np.empty(len(slots)), slots.copy()
    for index, slot in enumerate(slots):
        total, discount = rewards[slot], gamma
        for _ in range(n_step - 1):
            if successors[slot] < 0:
                break
            slot = successors[slot]
            total, discount = total + discount * rewards[slot], discount * gamma
        totals[index], discounts[index], lasts[index] = total, discount, slot
    return totals, discounts, lasts


@kernel
def refresh_monte_carlo(
    returns: ndarray,
    rewards: ndarray,
    successors: ndarray,
    predecessors: ndarray,
    newest: int,
    count: int,
    gamma: float,
) -> None:
    """Recompute the returns of the `count` newest rows, and of older ones as far as they change."""
    size = len(returns)
    for age in range(count):
        slot = (newest - age) % size
        onward = returns[successors[slot]] if successors[slot] >= 0 else 0.0
        returns[slot] = rewards[slot] + gamma * onward
        before = predecessors[slot]
        while before >= 0 and (newest - before) % size >= count:
            total = rewards[before] + gamma * returns[slot]
            if total == returns[before]:
                break
            returns[before] = total
            slot, before = before, predecessors[before]

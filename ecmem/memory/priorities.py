"""Proportional prioritized sampling (Schaul et al., 2016)."""

from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.errors import InputError
from ecmem.memory import trees
from ecmem.memory.fields import Field

FLOOR = 1e-8
_MOST_MASS = 1e290  # so that the sum over any capacity is finite


class Priorities:
    """A slot is drawn in proportion to its mass, priority ** alpha.

    A new row inherits the highest priority that was *given* to a row still live, or 1. Inherited
    priorities are not handed on, so an outlier is forgotten with the row that earned it.
    """

    def __init__(self, capacity: int, alpha: float) -> None:
        self.alpha = alpha
        self.values = np.zeros(capacity)
        self.masses, self._least, self._given = (trees.empty_tree(capacity) for _ in range(3))

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + 3 * self.masses.nbytes

    def check(self, priorities: Any, rows: int) -> ndarray:
        values = Field.of("priorities", float).check(priorities, rows)
        if rows and values.min() < 0:
            raise InputError(f"priorities must not be negative, but one is {values.min()}")
        if rows and values.max() > _MOST_MASS ** (1 / max(self.alpha, 1)):
            raise InputError(f"the priority {values.max()} is too large to be summed")
        return np.maximum(values, FLOOR)

    def given(self, count: int) -> ndarray:
        """For the first `count` slots, whether the priority was given and not inherited."""
        return trees.leaves(self._given)[:count] > 0

    def assign(self, slots: ndarray, priorities: ndarray, given: ndarray | bool = True) -> None:
        masses = np.maximum(priorities**self.alpha, 1 / _MOST_MASS)
        self.values[slots] = priorities
        trees.assign(self.masses, trees.SUM, slots, masses)
        trees.assign(self._least, trees.MIN, slots, masses)
        trees.assign(self._given, trees.MAX, slots, priorities * given)

    def admit(self, slots: ndarray) -> None:
        """Hand `slots` over to new rows."""
        trees.assign(self._given, trees.MAX, slots, np.zeros(len(slots)))
        self.assign(slots, np.full(len(slots), self._given[1] or 1.0), given=False)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[ndarray, ndarray]:
        """Slots [count], and the mass of each."""
        slots = trees.find_each(self.masses, rng.random(count) * self.masses[1])
        return slots, trees.leaves(self.masses)[slots]

    def weights(self, masses: ndarray, beta: float) -> ndarray:
        """(N·P)^-β, scaled so that the least likely live row would have 1."""
        return np.minimum(self._least[1] / masses, 1.0) ** beta

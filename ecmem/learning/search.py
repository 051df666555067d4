"""Acting while the memory has nothing to learn from.

Where all steps are paid alike, a policy comes to rest, and noise around it finds little. Random
actions go much further if each is held for a while (Dabney, Ostrovski and Barreto, 2021).
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch

_SHORTEST, _LONGEST = 4, 128  # holds, in steps; each doubling between them gets as much time


@dataclass
class Search:
    """Random actions that are held, until two steps are found that promise different returns."""

    on: bool | None = None  # None until the first round
    held: ndarray | None = None
    steps_left: int = 0

    def action(self, size: int, rng: np.random.Generator) -> ndarray:
        """One encoded action."""
        if self.held is None or not self.steps_left:
            self.held = rng.uniform(-1, 1, size)
            self.steps_left = round(1 / rng.uniform(1 / _LONGEST, 1 / _SHORTEST))
        self.steps_left -= 1
        return self.held

    def learn(self, batch: Batch, gamma: float) -> None:
        """From the steps that have just been drawn.

        A step promises r / (1 - γ), where γ is 0 after a termination. So where every step pays 1
        or costs 1, an ending is something to learn from.
        """
        if self.on is not False:
            going = batch.get("discount", gamma * ~batch["terminated"])
            promised = batch["reward"] / np.maximum(1 - going, 1e-6)
            self.on = np.allclose(promised, promised[0], rtol=1e-3, atol=0)

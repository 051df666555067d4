"""Acting while the rewards give nothing to learn from.

Where all steps are paid alike, a policy comes to rest, and noise around it finds little. Random
actions go much further if each is held for a while, as in εz-greedy (Dabney, Ostrovski and
Barreto, 2021).
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.memory.graph import Graph

# The steps for which an action is held. Each doubling between these gets as much time.
_MIN_HOLD = 4
_MAX_HOLD = 128
_TURN = 1000  # steps for the search, and then for the policy, while the policy is stuck


@dataclass
class Search:
    """Holds random actions until two steps are found that promise different returns.

    That find may have been chance, which shows no way to the reward. So later the search takes
    turns with a policy that is stuck.
    """

    on: bool = False
    next_turn: int | None = None  # the step at which it begins; None until the first find
    held: ndarray | None = None
    steps_left: int = 0

    def action(self, size: int, rng: np.random.Generator) -> ndarray:
        """One encoded action [size]."""
        if self.held is None or not self.steps_left:
            self.held = rng.uniform(-1, 1, size)
            self.steps_left = round(1 / rng.uniform(1 / _MAX_HOLD, 1 / _MIN_HOLD))
        self.steps_left -= 1
        return self.held

    def learn(self, drawn: Batch, graph: Graph, step: int, gamma: float) -> None:
        """Switch on or off, by the steps that a round has drawn from that memory."""
        if self.next_turn is None:
            self.on = _alike(_repeated_returns(drawn, gamma))
            if not self.on:
                self.next_turn = step + _TURN
        elif step >= self.next_turn:
            self.on = not self.on and _is_stuck(graph, gamma)
            self.next_turn = step + _TURN


def _is_stuck(graph: Graph, gamma: float) -> bool:
    """Whether the steps of the last two turns were paid alike, and worse than some earlier step.

    They show nothing unless an episode ended among them, and no payment is still to come.
    """
    steps = {name: graph.store.live(name) for name in ("reward", "terminated", "truncated")}
    returns = _repeated_returns(steps, gamma)
    latest = graph.store.newest_slots(2 * _TURN)
    ended = (steps["terminated"] | steps["truncated"])[latest].any()
    _, pending = graph.payments.of(latest)
    if not ended or pending.any() or not _alike(returns[latest]):
        return False
    return not _alike(np.array([returns[latest[0]], returns.max()]))


def _repeated_returns(steps: Batch, gamma: float) -> ndarray:
    """r / (1 - γ) [N]: each step's return if it were repeated for ever. γ is 0 at a termination.

    So where every step pays 1 or costs 1, an ending is something to learn from.
    """
    discounts = steps.get("discount", np.where(steps["terminated"], 0.0, gamma))
    return steps["reward"] / np.maximum(1 - discounts, 1e-6)


def _alike(returns: ndarray) -> bool:
    return np.allclose(returns, returns[0], rtol=1e-3, atol=0)

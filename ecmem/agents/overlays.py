"""What is laid over another agent: imitation over any learner, and Ape-X.

Each has `suits(base)`, and `BASES`, which says in words what suits it.
"""

from dataclasses import dataclass

from ecmem.core.settings import Settings, setting
from ecmem.learning.drawing import Replay
from ecmem.learning.on_policy import OnPolicy
from ecmem.learning.recipe import Recipe


@dataclass(frozen=True)
class OverlaySettings(Settings):
    base: str = setting("sac", "The agent that learns beneath; for Discrete actions, dqn.")


def learns_from_rewards_alone(base: Recipe) -> bool:
    """Whether imitation can be laid over it."""
    if base.algorithm and base.kind is OnPolicy:
        return not base.algorithm.kind.learns_in_a_model
    return bool(base.replay) and not base.needs_data


def draws_plainly(base: Recipe) -> bool:
    """Whether another way of drawing can be laid over it."""
    return bool(base.replay and base.replay.kind is Replay) and not base.needs_data

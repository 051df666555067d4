"""What is laid over another agent: imitation over any learner, and Ape-X.

Each has `BASES`, those that suit it in words, `suits(base)`, and `defaults_over(base)`.
"""

from dataclasses import dataclass

from ecmem.learners.off_policy import OffPolicy
from ecmem.learners.on_policy import OnPolicy
from ecmem.learners.recipe import Recipe
from ecmem.settings import Settings, setting


@dataclass(frozen=True)
class OverlaySettings(Settings):
    base: str = setting("sac", "The agent that learns beneath; for Discrete actions, dqn.")


def learns_from_rewards_alone(base: Recipe) -> bool:
    """Whether imitation can be laid over it."""
    if base.learner is OnPolicy:
        return not base.algorithm.learns_in_a_model
    return base.learner is OffPolicy and not base.needs_data

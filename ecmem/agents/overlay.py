"""Agents that are laid over another: imitation over any learner, and Ape-X."""

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

from ecmem.agents.agent import Agent
from ecmem.agents.neural import NeuralAgent
from ecmem.settings import Settings, setting


@dataclass(frozen=True)
class OverlaySettings(Settings):
    base: str = setting("sac", "The agent that learns beneath; for Discrete actions, dqn.")


class Overlay(NeuralAgent):
    """The table mixes it into its `base`, whose settings it takes, with `own` beside them."""

    Own: ClassVar[type[OverlaySettings]]
    BASES: ClassVar[str]  # those that suit it, in words

    def __init__(self, observation_space: Any, action_space: Any, **settings: Any) -> None:
        self.own: Any = self.Own.pick(settings)
        super().__init__(observation_space, action_space, **settings)

    @classmethod
    def default_base(cls, action_space: Any) -> str:
        return "dqn" if type(action_space).__name__ == "Discrete" else cls.Own.base

    @classmethod
    def suits(cls, base: type[Agent]) -> bool:
        raise NotImplementedError

    @classmethod
    def defaults_over(cls, base: type[Agent]) -> dict[str, Any]:
        """Those of the base's settings that it changes."""
        return {}

    @classmethod
    @functools.cache
    def over(cls, base: type[Agent]) -> type[Agent]:
        return type(cls.__name__, (cls, base), {"__module__": cls.__module__})

    @classmethod
    def setting_classes(cls) -> list[type[Settings]]:
        return [cls.Own, *super().setting_classes()]

    @property
    def settings(self) -> dict[str, Any]:
        return self.own.as_dict() | super().settings

"""An agent as the parts that it is composed of."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ecmem.learners.agent import Agent
from ecmem.settings import Settings


class Recipe(NamedTuple):
    """Stands where an `Agent` class would: it knows its settings, and is called to make one."""

    learner: Any
    algorithm: Any
    targets: Any = None  # these two are an off-policy learner's
    replay: Any = None
    reward: Any = None  # learns the rewards, as GAIL's discriminator does

    def __call__(self, observation_space: Any, action_space: Any, **settings: Any) -> Agent:
        return self.learner(observation_space, action_space, recipe=self, **settings)

    @property
    def defaults(self) -> Mapping[str, Any]:
        return {**self.learner.defaults, **self.algorithm.defaults}

    @property
    def demonstrated(self) -> bool:
        """Whether it keeps its data apart from its own steps, for good."""
        return bool(self.reward or (self.replay and self.replay.demonstrated))

    @property
    def learns_rewards(self) -> bool:
        return not self.reward and (not self.replay or self.replay.learns_rewards)

    @property
    def needs_data(self) -> bool:
        return self.algorithm.needs_data or self.demonstrated

    @property
    def needs_rewards(self) -> bool:
        return self.algorithm.needs_rewards and self.learns_rewards

    @property
    def default_workers(self) -> int:
        return (self.replay or self.algorithm).default_workers

    def setting_classes(self) -> list[type[Settings]]:
        others = [part.Config for part in (self.algorithm, self.replay, self.reward) if part]
        return [*self.learner.setting_classes(), *others, *filter(None, [self.targets])]

    def setting_names(self) -> list[str]:
        return [name for kind in self.setting_classes() for name in kind.names()]

"""What imitation shares: no true reward reaches the agent, from the environment or the data."""

from typing import Any

from ecmem.agents.agent import Agent
from ecmem.agents.imitation.demonstrated import Demonstrated
from ecmem.agents.overlay import Overlay
from ecmem.memory.episodic import EpisodicMemory


class Imitator(Overlay, Demonstrated):
    BASES = "an agent that learns from rewards with no data, such as sac, em-td3, dqn or ppo"
    learns_rewards = needs_rewards = False

    @classmethod
    def suits(cls, base: type[Agent]) -> bool:
        learns = hasattr(base, "update_critics") or hasattr(base, "policy_loss")
        return learns and not base.needs_data and not hasattr(base, "fit_model")

    def take_data(self, data: EpisodicMemory) -> None:
        super().take_data(data)
        self.demonstrations.update(self.demonstrations.ids(), reward=0.0)
        self.demonstrations.metadata = {}

    def observe(self, obs: Any, action: Any, reward: Any, *more: Any, **options: Any) -> None:
        super().observe(obs, action, 0.0, *more, **options)

"""SQIL: Reddy, Dragan and Levine (2020), "Imitation Learning via Reinforcement Learning with Sparse
Rewards". Half of each batch is demonstrations, which earn 1. The agent's own steps earn 0.

A state's mean reward falls as the agent visits it, which draws the agent away from where the expert
stays. A fixed target for demonstrations (Al-Hafez et al., 2023) weakens that pull.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import Agent
from ecmem.agents.imitation.imitator import Imitator
from ecmem.agents.off_policy.learner import LEAST_PRIORITY, OffPolicyAgent
from ecmem.agents.overlay import OverlaySettings
from ecmem.batches import joined, rows_of
from ecmem.errors import InputError
from ecmem.memory.demonstrations import DemonstrationBuffer, mirrored
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Batch
from ecmem.settings import setting


@dataclass(frozen=True)
class SQILSettings(OverlaySettings):
    own_weight: float = setting(1.0, "λ: the weight of the agent's own half of a batch.", above=0)
    fixed_target: bool = setting(
        True, "Value a demonstration at 1 / (1 - gamma), without bootstrapping."
    )


class SQIL(Imitator, OffPolicyAgent):
    Own = SQILSettings
    BASES = "an off-policy agent, such as sac, em-td3 or dqn"

    @classmethod
    def suits(cls, base: type[Agent]) -> bool:
        return super().suits(base) and issubclass(base, OffPolicyAgent) and not base.draws_by_itself

    @classmethod
    def defaults_over(cls, base: type[Agent]) -> dict[str, Any]:
        # A learnt α would soar against the critic's spike at an expert's exact action.
        steady = {"temperature": 0.05, "target_entropy": None, "learning_rate": 5e-4}
        return {"prioritized": False} | (steady if "target_entropy" in base.setting_names() else {})

    def build(self) -> None:
        if self.own.fixed_target and self.config.gamma == 1:
            raise InputError("fixed_target needs a gamma below 1; lower it, or turn that off")
        super().build()  # type: ignore[safe-super]

    def take_data(self, data: EpisodicMemory) -> None:
        super().take_data(data)
        self.demonstrations.update(self.demonstrations.ids(), reward=1.0)

    def draw(self, rows: int) -> Batch:
        half = (rows + 1) // 2
        own, config = self.draw_from(self.memory, half), self.config
        if self.own.fixed_target:
            shown = self.demonstrations.sample(
                half, prioritized=config.prioritized, beta=config.priority_beta
            )
            shown["target"] = np.full_like(own["target"], 1 / (1 - config.gamma))
        else:
            shown = self.draw_from(self.demonstrations, half)
        shown["id"] = mirrored(shown["id"])
        for batch, weight in ((own, self.own.own_weight), (shown, 1)):
            batch["weight"] *= weight / batch["weight"].mean()
        in_turn = np.arange(rows) // 2 + np.arange(rows) % 2 * half
        return rows_of(joined([shown, own]), in_turn)

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        both = DemonstrationBuffer(self.memory, self.demonstrations, bonus=0)
        both.update_priorities(batch["id"], errors + LEAST_PRIORITY)

"""SQIL: Reddy, Dragan and Levine (2020), "Imitation Learning via Reinforcement Learning with Sparse
Rewards". Half of each batch is demonstrations, which earn 1. The agent's own steps earn 0.

A state's mean reward falls as the agent visits it, which draws the agent away from where the expert
stays. A fixed target for demonstrations (Al-Hafez et al., 2023) weakens that pull.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.overlays import OverlaySettings, learns_from_rewards_alone
from ecmem.batches import Batch, joined, rows_of
from ecmem.errors import InputError
from ecmem.learners.off_policy import LEAST_PRIORITY, OffPolicy, Replay
from ecmem.learners.recipe import Recipe
from ecmem.memory.demonstrations import DemonstrationBuffer, mirrored
from ecmem.settings import setting


@dataclass(frozen=True)
class SQILSettings(OverlaySettings):
    own_weight: float = setting(1.0, "λ: the weight of the agent's own half of a batch.", above=0)
    fixed_target: bool = setting(
        True, "Value a demonstration at 1 / (1 - gamma), without bootstrapping."
    )


class SQIL(Replay):
    Config = SQILSettings
    BASES = "an off-policy agent, such as sac, em-td3 or dqn"
    demonstrated = True
    learns_rewards = False

    config: SQILSettings

    @staticmethod
    def suits(base: Recipe) -> bool:
        return learns_from_rewards_alone(base) and base.replay is Replay

    @staticmethod
    def defaults_over(base: Recipe) -> dict[str, Any]:
        # A learnt α would soar against the critic's spike at an expert's exact action.
        steady = {"temperature": 0.05, "target_entropy": None, "learning_rate": 5e-4}
        return {"prioritized": False} | (steady if "target_entropy" in base.setting_names() else {})

    def __init__(self, config: SQILSettings, agent: OffPolicy) -> None:
        if config.fixed_target and agent.config.gamma == 1:
            raise InputError("fixed_target needs a gamma below 1; lower it, or turn that off")
        super().__init__(config, agent)

    def take_demonstrations(self) -> None:
        self.agent.demonstrations.update(self.agent.demonstrations.ids(), reward=1.0)

    def draw(self, rows: int) -> Batch:
        agent, half = self.agent, (rows + 1) // 2
        own = agent.draw_from(agent.memory, half)
        if self.config.fixed_target:
            shown = agent.demonstrations.sample(
                half, prioritized=agent.options.prioritized, beta=agent.options.priority_beta
            )
            shown["target"] = np.full_like(own["target"], 1 / (1 - agent.config.gamma))
        else:
            shown = agent.draw_from(agent.demonstrations, half)
        shown["id"] = mirrored(shown["id"])
        for batch, weight in ((own, self.config.own_weight), (shown, 1)):
            batch["weight"] *= weight / batch["weight"].mean()
        in_turn = np.arange(rows) // 2 + np.arange(rows) % 2 * half
        return rows_of(joined([{name: shown[name] for name in shown if name in own}, own]), in_turn)

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        both = DemonstrationBuffer(self.agent.memory, self.agent.demonstrations, bonus=0)
        both.update_priorities(batch["id"], errors + LEAST_PRIORITY)

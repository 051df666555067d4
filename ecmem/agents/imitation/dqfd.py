"""DQfD: Hester et al. (2018), "Deep Q-learning from Demonstrations".

On a demonstration, it adds the loss max_a [Q(s, a) + margin·(a ≠ a_E)] - Q(s, a_E).
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ecmem.agents.imitation.demonstrated import FromDemonstrations
from ecmem.agents.off_policy.dqn import DQN, DQNConfig
from ecmem.memory.graph import Batch
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.xla import Tensors
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class DQfDConfig(DQNConfig):
    warmup_steps: int = changed(DQNConfig, "warmup_steps", 0)
    epsilon_steps: int = changed(DQNConfig, "epsilon_steps", 1)
    margin: float = setting(0.8, "By how much the demonstrated action is to lead.", least=0)
    margin_weight: float = setting(1.0, "The weight of that loss.", least=0)
    td_weight: float = setting(
        1.0, "The weight of the error on the mean target; 2 gives the paper's two errors.", above=0
    )


class DQfD(FromDemonstrations, DQN):
    Config = DQfDConfig

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        demo = batch["demo"].astype(np.float32).reshape(count, -1)
        return super().more_inputs(batch, count) | {"demo": demo}

    def losses(self, outputs: Tensor, batch: Tensors) -> tuple[Tensor, Tensor]:
        losses, errors = super().losses(outputs, batch)
        values, shown = self.expected(outputs), tf.one_hot(batch["action"], self.actions)
        rival = tf.reduce_max(values + self.config.margin * (1 - shown), axis=1)
        shortfall = rival - tf.reduce_sum(values * shown, axis=1)
        margin_losses = self.config.margin_weight * batch["demo"] * shortfall
        return self.config.td_weight * losses + margin_losses, errors

"""DDPGfD: Vecerik et al. (2017), "Leveraging Demonstrations for Deep Reinforcement Learning on
Robotics Problems with Sparse Rewards".

A step's priority is δ² + λ₃·|∇_a Q|² + ε + ε_D. The second term is the actor's loss there.
"""

from dataclasses import dataclass

from ecmem.agents.imitation.demonstrated import FromDemonstrations
from ecmem.agents.off_policy.ddpg import DDPG, DDPGConfig
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.xla import Tensors
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class DDPGfDConfig(DDPGConfig):
    warmup_steps: int = changed(DDPGConfig, "warmup_steps", 0)
    priority_alpha: float = changed(DDPGConfig, "priority_alpha", 0.3)
    priority_beta: float = changed(DDPGConfig, "priority_beta", 1.0)
    actor_priority: float = setting(
        1.0, "λ₃: the weight of the actor's loss in a priority.", least=0
    )


class DDPGfD(FromDemonstrations, DDPG):
    Config = DDPGfDConfig

    def update_critics(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(batch["action"])
            values = self.q_values(self.critics, batch["obs"], batch["action"])
        slopes = tf.reduce_sum(tf.square(tape.gradient(values, batch["action"])), axis=1)
        loss, errors = super().update_critics(batch)
        return loss, tf.square(errors) + self.config.actor_priority * slopes

"""BRAC with a value penalty: Wu, Tucker and Nachum (2019), "Behavior Regularized Offline
Reinforcement Learning". It is SAC, with KL(π ‖ a clone of the data's policy) in place of log π.
"""

from dataclasses import dataclass

from ecmem.agents.critics import ActorSettings
from ecmem.agents.online.sac import SAC
from ecmem.core.settings import setting
from ecmem.exploration.explorers import ActionNoise
from ecmem.learning.agent import OfflineSettings
from ecmem.learning.algorithm import Loss, Tensor, Tensors
from ecmem.networks.backend import tf
from ecmem.networks.distributions import gaussian_kl, squashed_log_prob, unsquashed


@dataclass(frozen=True)
class BRACConfig(OfflineSettings, ActorSettings):
    temperature: float = setting(1.0, "The temperature α at the start.", above=0)
    kl_budget: float = setting(
        0.1, "The mean KL that α aims at, for each action dimension.", least=0
    )
    clone_noise: float = setting(
        0.1, "The deviation by which the data's actions are blurred, before tanh.", least=0
    )


class BRAC(SAC):
    Config = BRACConfig
    explorer = ActionNoise
    takes_value_scale = False
    needs_data = True

    config: BRACConfig  # type: ignore[assignment]

    def build(self) -> None:
        super().build()
        self.behaviour = self.make.keep("behaviour", self.make.network(0, 2 * self.actions.size))
        self.behaviour_optimizer = self.make.optimizer("behaviour_optimizer", [self.behaviour])

    def cost(self, obs: Tensor, output: Tensor, raw: Tensor) -> Tensor:
        """KL(π ‖ the cloned behaviour policy) [N]."""
        return gaussian_kl(output, self.behaviour(obs))

    def budget(self) -> float:
        return self.config.kl_budget * self.actions.size

    def cloning_loss(self, batch: Tensors) -> tuple[Tensor, None]:
        """The behaviour policy's negative log-likelihood of the data's actions, with noise."""
        blurred = unsquashed(batch["action"]) + self.config.clone_noise * batch["noise"]
        log_prob = squashed_log_prob(self.behaviour(batch["obs"]), blurred)
        return -tf.reduce_mean(log_prob), None

    def losses(self) -> list[Loss]:
        return [Loss("behaviour", self.cloning_loss, self.behaviour_optimizer), *super().losses()]

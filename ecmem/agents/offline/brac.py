"""BRAC with a value penalty: Wu, Tucker and Nachum (2019), "Behavior Regularized Offline
Reinforcement Learning". It is SAC, with KL(π ‖ a clone of the data's policy) in place of log π.
"""

from dataclasses import dataclass
from typing import Any

from numpy import ndarray

from ecmem.agents.off_policy.sac import SAC, SoftConfig
from ecmem.agents.offline.config import OfflineCriticsConfig
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import gaussian_kl, squashed_log_prob, unsquashed
from ecmem.networks.xla import Tensors
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class BRACConfig(OfflineCriticsConfig, SoftConfig):
    temperature: float = changed(SoftConfig, "temperature", 1.0)
    exploration_noise: float = changed(OfflineCriticsConfig, "exploration_noise", 0.0)
    kl_budget: float = setting(
        0.1, "The mean KL that α aims at, for each action dimension.", least=0
    )
    clone_noise: float = setting(
        0.1, "The deviation by which the data's actions are blurred, before tanh.", least=0
    )


class BRAC(SAC):
    Config = BRACConfig
    needs_data = True

    def build(self) -> None:
        super().build()
        self.behaviour = self.network(0, 2 * self.scale.size)
        self.behaviour_optimizer = Adam(self.behaviour.variables, self.config.learning_rate)

    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        action = super().choose(obs, deterministic)
        return action if deterministic else self.rng.normal(action, self.config.exploration_noise)

    def cost(self, obs: Tensor, output: Tensor, raw: Tensor) -> Tensor:
        return gaussian_kl(output, self.behaviour(obs))

    def budget(self) -> float:
        return self.config.kl_budget * self.scale.size

    def cloning_loss(self, batch: Tensors) -> tuple[Tensor, None]:
        blurred = unsquashed(batch["action"]) + self.config.clone_noise * batch["noise"]
        log_prob = squashed_log_prob(self.behaviour(batch["obs"]), blurred)
        return -tf.reduce_mean(log_prob), None

    def update_critics(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        self.behaviour_optimizer.minimize(lambda: self.cloning_loss(batch))
        return super().update_critics(batch)

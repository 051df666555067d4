"""The vanilla actor-critic: Sutton and Barto (2018), section 13.5, one step for each short rollout.

Its advantage is the one-step error, unless `gae_lambda` is raised.
"""

from dataclasses import dataclass

from ecmem.agents.on_policy.actor_critic import ActorCritic, OnPolicyConfig
from ecmem.networks.backend import Tensor
from ecmem.networks.xla import Tensors
from ecmem.settings import changed


@dataclass(frozen=True)
class VACConfig(OnPolicyConfig):
    train_every: int = changed(OnPolicyConfig, "train_every", 64)
    gae_lambda: float = changed(OnPolicyConfig, "gae_lambda", 0.0)


class VAC(ActorCritic):
    Config = VACConfig

    def policy_loss(self, log_prob: Tensor, batch: Tensors) -> Tensor:
        return -log_prob * batch["advantage"]

"""PPO: Schulman et al. (2017), "Proximal Policy Optimization Algorithms", with the clipped loss."""

from dataclasses import dataclass

from ecmem.agents.on_policy.actor_critic import ActorCritic, OnPolicyConfig
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.xla import Tensors
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class PPOConfig(OnPolicyConfig):
    train_every: int = changed(OnPolicyConfig, "train_every", 1000)
    batch_size: int = changed(OnPolicyConfig, "batch_size", 100)
    epochs: int = changed(OnPolicyConfig, "epochs", 10)
    clip: float = setting(0.2, "How far from 1 a ratio of chances earns anything.", above=0)


class PPO(ActorCritic):
    Config = PPOConfig

    def policy_loss(self, log_prob: Tensor, batch: Tensors) -> Tensor:
        ratio, clip = tf.exp(tf.minimum(log_prob - batch["log_prob"], 10)), self.config.clip
        clipped = tf.clip_by_value(ratio, 1 - clip, 1 + clip)
        return -tf.minimum(ratio * batch["advantage"], clipped * batch["advantage"])

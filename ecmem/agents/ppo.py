"""PPO: Schulman et al. (2017), "Proximal Policy Optimization Algorithms", with the clipped loss."""

from dataclasses import dataclass

from ecmem.learners.algorithm import Loss, Tensor, Tensors
from ecmem.learners.on_policy import ActorCritic
from ecmem.networks.backend import tf
from ecmem.settings import Settings, setting


@dataclass(frozen=True)
class PPOConfig(Settings):
    clip: float = setting(0.2, "How far from 1 a ratio of chances earns anything.", above=0)


class PPO(ActorCritic):
    Config = PPOConfig
    defaults = {"train_every": 1000, "batch_size": 100, "epochs": 10}

    config: PPOConfig

    def loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        output = self.policy(batch["obs"])
        log_prob, clip = self.distribution.log_prob(output, batch["action"]), self.config.clip
        ratio = tf.exp(tf.minimum(log_prob - batch["log_prob"], 10))
        clipped = tf.clip_by_value(ratio, 1 - clip, 1 + clip)
        gain = tf.minimum(ratio * batch["advantage"], clipped * batch["advantage"])
        entropy = self.agent.options.entropy_bonus * self.distribution.entropy(output)
        errors = self.value_errors(batch)
        return tf.reduce_mean(-gain - entropy + tf.square(errors)), tf.abs(errors)

    def losses(self) -> list[Loss]:
        return [Loss("policy", self.loss, self.optimizer, also="critic")]

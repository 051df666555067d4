"""BEAR: Kumar, Fu, Tucker and Levine (2019), "Stabilizing Off-Policy Q-Learning via Bootstrapping
Error Reduction". The policy may go anywhere within the data's support, as measured by the MMD
between a few of its actions and a few of a VAE's.

It may never stray further from the VAE's than the data's own actions do: a budget that suits broad
data would let it leave an expert's altogether.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.offline.bcq import ProposalAgent, ProposalConfig
from ecmem.memory.graph import Batch
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import squashed_sample
from ecmem.networks.multiplier import Multiplier
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.xla import Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class BEARConfig(ProposalConfig):
    mmd_samples: int = setting(4, "The actions of each side that the MMD compares.", least=1)
    mmd_width: float = setting(10.0, "σ of its kernel, exp(-|x - y|₁ / 2σ).", above=0)
    mmd_budget: float = setting(0.1, "ε: the most mean MMD that is allowed.", least=0)


class BEAR(ProposalAgent):
    Config = BEARConfig

    def make_policy(self, norm: Norm) -> Perceptron:
        return self.network(0, 2 * self.scale.size, norm)

    def build(self) -> None:
        super().build()
        self.multiplier = Multiplier(10.0, self.config.learning_rate)

    def propose(self, policy: Perceptron, obs: Tensor, noise: Tensor) -> Tensor:
        return squashed_sample(policy(obs), noise[:, : self.scale.size])[0]

    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        action = squashed_sample(self.policy_output(obs), 0.0, np)[0]
        return action if deterministic else self.rng.normal(action, self.config.exploration_noise)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        shape = count, self.config.batch_size, self.config.mmd_samples
        own = {"noise": self.normal(*shape, self.scale.size)}
        return (
            super().more_inputs(batch, count)
            | own
            | {"latents": self.normal(*shape, self.vae.latent_size)}
        )

    def update_policy(self, batch: Tensors) -> Tensor:
        config, obs, (rows, count, _) = self.config, batch["obs"], batch["noise"].shape
        latents = tf.reshape(batch["latents"], [rows * count, -1])
        typical = tf.reshape(
            self.vae.draw(tf.repeat(obs, count, axis=0), latents), [rows, count, -1]
        )

        def loss() -> tuple[Tensor, Tensor]:
            actions = squashed_sample(self.policy_network(obs)[:, None], batch["noise"])[0]
            distance = tf.reduce_mean(mmd(actions, typical, config.mmd_width))
            values = tf.reduce_min(self.q_values(self.critics, obs, actions[:, 0]), axis=1)
            return self.multiplier.value * distance - tf.reduce_mean(values), distance

        total, distance = self.policy_optimizer.minimize(loss)
        usual = tf.reduce_mean(mmd(batch["action"][:, None], typical, config.mmd_width))
        self.multiplier.update(distance - tf.minimum(config.mmd_budget, usual))
        return total


def mmd(one: Tensor, other: Tensor, width: float) -> Tensor:
    """The maximum mean discrepancy [N] between samples [N, n, A], by a Laplacian kernel."""

    def kernel(x: Tensor, y: Tensor) -> Tensor:
        gaps = tf.reduce_sum(tf.abs(x[:, :, None] - y[:, None]), axis=3)
        return tf.reduce_mean(tf.exp(-gaps / (2 * width)), axis=[1, 2])

    return tf.sqrt(kernel(one, one) - 2 * kernel(one, other) + kernel(other, other) + 1e-6)

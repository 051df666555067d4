"""BCQ: Fujimoto, Meger and Precup (2019), "Off-Policy Deep Reinforcement Learning without
Exploration". A VAE proposes actions like the data's, the policy nudges them, and a critic picks.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.off_policy.critics import CriticsAgent
from ecmem.agents.offline.config import OfflineCriticsConfig
from ecmem.agents.offline.vae_bc import VAEConfig
from ecmem.memory.graph import Batch
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.vae import ActionVAE
from ecmem.networks.xla import InChunks, Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class ProposalConfig(OfflineCriticsConfig, VAEConfig):
    candidates: int = setting(10, "The actions of which the best is taken.", least=1)
    pessimism: float = setting(0.75, "λ: the lesser critic's share of a value.", least=0, most=1)


@dataclass(frozen=True)
class BCQConfig(ProposalConfig):
    perturbation: float = setting(0.05, "Φ: the most that a proposal is moved.", least=0)


class ProposalAgent(CriticsAgent):
    """Has a VAE of the data's actions, and values a state by the best of several actions."""

    needs_data = True

    def propose(self, policy: Perceptron, obs: Tensor, noise: Tensor) -> Tensor:
        raise NotImplementedError

    def build(self) -> None:
        super().build()
        self.target_policy = self.follow_policy()
        self.vae = ActionVAE(self.network, self.scale.size, self.config.kl_weight)
        self.vae_optimizer = Adam(self.vae.variables, self.config.learning_rate)

    def target_noise(self, rows: int) -> ndarray:
        return self.normal(rows, self.config.candidates, self.vae.latent_size)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        shape = count, self.config.batch_size, self.vae.latent_size
        return {"vae_noise": self.normal(*shape), "noise": self.normal(*shape)}

    def update_critics(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        inputs = batch["obs"], batch["action"], batch["vae_noise"]
        self.vae_optimizer.minimize(lambda: self.vae.loss(*inputs))
        return super().update_critics(batch)

    def evaluate_targets(self, next_obs: Tensor, *more: Tensor) -> Tensor:
        return self.best_of(self.target_policy, self.target_critics, next_obs, more[0])

    def best_of(
        self, policy: Perceptron, critics: list[Perceptron], obs: Tensor, noise: Tensor
    ) -> Tensor:
        """max over candidates of λ·min Q + (1 - λ)·max Q, twice, then that action: [N, 2 + A]."""
        (rows, count, _), share = noise.shape, self.config.pessimism
        obs = tf.repeat(obs, count, axis=0)
        actions = self.propose(policy, obs, tf.reshape(noise, [rows * count, -1]))
        values = self.q_values(critics, obs, actions)
        values = share * tf.reduce_min(values, 1) + (1 - share) * tf.reduce_max(values, 1)
        outputs = tf.concat([values[:, None], values[:, None], actions], axis=1)
        best = tf.argmax(tf.reshape(values, [rows, count]), axis=1)
        return tf.gather(tf.reshape(outputs, [rows, count, -1]), best, batch_dims=1)


class BCQ(ProposalAgent):
    Config: ClassVar[type[AgentConfig]] = BCQConfig

    def make_policy(self, norm: Norm) -> Perceptron:
        return self.network(self.scale.size, self.scale.size, norm)

    def build(self) -> None:
        super().build()
        shape = 1, self.config.candidates, self.vae.latent_size
        self._fixed_latents = np.random.RandomState(0).standard_normal(shape).astype("f")
        self._choose = InChunks(
            lambda obs, noise: self.best_of(self.policy_network, self.critics[:1], obs, noise),
            1,
            self._device,
        )

    def propose(self, policy: Perceptron, obs: Tensor, noise: Tensor) -> Tensor:
        action = self.vae.draw(obs, noise)
        nudge = self.config.perturbation * tf.tanh(policy(tf.concat([obs, action], axis=1)))
        return tf.clip_by_value(action + nudge, -1, 1)

    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        latents = self._fixed_latents if deterministic else self.target_noise(1)
        action = self._choose(self.features(obs), latents)[0, 2:]
        return action if deterministic else self.rng.normal(action, self.config.exploration_noise)

    def update_policy(self, batch: Tensors) -> Tensor:
        def loss() -> tuple[Tensor, None]:
            action = self.propose(self.policy_network, batch["obs"], batch["noise"])
            return -tf.reduce_mean(self.q_values(self.critics[:1], batch["obs"], action)), None

        return self.policy_optimizer.minimize(loss)[0]

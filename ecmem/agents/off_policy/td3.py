"""TD3: Fujimoto, van Hoof and Meger (2018), "Addressing Function Approximation Error in
Actor-Critic Methods".
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.off_policy.critics import CriticsAgent, CriticsConfig
from ecmem.agents.off_policy.targets import WindowTargets
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.xla import Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class TD3Config(CriticsConfig):
    exploration_noise: float = setting(0.1, "The deviation of the noise on actions.", least=0)
    smoothing_noise: float = setting(0.2, "The deviation of the noise on target actions.", least=0)
    smoothing_clip: float = setting(0.5, "The most that this noise can be.", least=0)
    saturation_cost: float = setting(
        0.001, "The cost of the actor's squared output before tanh.", least=0
    )


class TD3(CriticsAgent):
    Config: ClassVar[type[AgentConfig]] = TD3Config

    def make_policy(self, norm: Norm) -> Perceptron:
        return self.network(0, self.scale.size, norm)

    def build(self) -> None:
        super().build()
        self.target_policy = self.follow_policy()

    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        action = np.tanh(self.policy_output(obs))
        return action if deterministic else self.rng.normal(action, self.config.exploration_noise)

    def evaluate_targets(self, next_obs: Tensor, *more: Tensor) -> Tensor:
        """Two estimates of Q'(s', π'(s') + ε), then π'(s'): [N, 2 + A]."""
        clip, (noise,) = self.config.smoothing_clip, more
        action = tf.tanh(self.target_policy(next_obs))
        noise = tf.clip_by_value(self.config.smoothing_noise * noise, -clip, clip)
        smoothed = tf.clip_by_value(action + noise, -1, 1)
        values = self.q_values(self.target_critics, next_obs, smoothed)
        return tf.concat([self.two_estimates(values), action], axis=1)

    def two_estimates(self, values: Tensor) -> Tensor:
        """From each critic's value [N, CRITICS] to the two [N, 2] that targets are made of."""
        return values

    def policy_value(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.q_values(self.critics[:1], obs, action)

    def update_policy(self, batch: Tensors) -> Tensor:
        def loss() -> tuple[Tensor, None]:
            output = self.policy_network(batch["obs"], batch.get("weight_noise"))
            value = tf.reduce_mean(self.policy_value(batch["obs"], tf.tanh(output)))
            return self.config.saturation_cost * tf.reduce_mean(tf.square(output)) - value, None

        return self.policy_optimizer.minimize(loss)[0]


class EpisodicTD3(TD3):
    Targets = WindowTargets

"""VEM: Ma et al. (2022), "Offline Reinforcement Learning with Value-based Episodic Memory".

Two critics of states learn an expectile of the swept returns, so no unseen action is ever valued.
The policy clones the data's actions, weighted by exp(advantage).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.off_policy.critics import CriticsAgent
from ecmem.agents.off_policy.targets import WindowTargets
from ecmem.agents.offline.config import OfflineCriticsConfig
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.xla import Tensors
from ecmem.settings import changed, setting

_MOST_EXPONENT = 1.0  # or the rare states of narrow data, whose values err most, go unlearnt


@dataclass(frozen=True)
class VEMConfig(OfflineCriticsConfig):
    policy_delay: int = changed(OfflineCriticsConfig, "policy_delay", 1)
    actor_norm: bool = changed(OfflineCriticsConfig, "actor_norm", False)
    expectile: float = setting(0.7, "τ: the weight of a return above the value.", above=0, most=1)
    sharpness: float = setting(1.0, "Multiplies a standardised advantage in the exponent.", least=0)


@dataclass(frozen=True)
class VEMTargets(WindowTargets):
    target_rule: str = changed(WindowTargets, "target_rule", "max")
    window: int = changed(WindowTargets, "window", 10)


class VEM(CriticsAgent):
    Config = VEMConfig
    Targets = VEMTargets
    needs_data = True

    def make_policy(self, norm: Norm) -> Perceptron:
        return self.network(0, self.scale.size, norm)

    def make_critic(self, norm: Norm) -> Perceptron:
        return self.network(0, 1, norm)

    def critic_inputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return obs

    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        action = np.tanh(self.policy_output(obs))
        return action if deterministic else self.rng.normal(action, self.config.exploration_noise)

    def evaluate_targets(self, next_obs: Tensor, *more: Tensor) -> Tensor:
        values = self.q_values(self.target_critics, next_obs, None)
        return tf.concat([values, tf.tanh(self.policy_network(next_obs))], axis=1)

    def critic_errors(self, values: Tensor, target: Tensor) -> Tensor:
        """Their squares are |τ - 1(V > R)|·(V - R)²."""
        share = tf.where(values > target, 1 - self.config.expectile, self.config.expectile)
        return tf.sqrt(share) * (values - target)

    def update_policy(self, batch: Tensors) -> Tensor:
        values = tf.reduce_mean(self.q_values(self.critics, batch["obs"], None), axis=1)
        advantages = tf.reduce_min(batch["target"], axis=1) - values
        advantages = (advantages - tf.reduce_mean(advantages)) / (
            tf.math.reduce_std(advantages) + 1e-6
        )
        exponents = self.config.sharpness * advantages
        weights = tf.nn.softmax(tf.clip_by_value(exponents, -_MOST_EXPONENT, _MOST_EXPONENT))

        def loss() -> tuple[Tensor, None]:
            gaps = tf.tanh(self.policy_network(batch["obs"])) - batch["action"]
            return tf.reduce_sum(weights * tf.reduce_mean(tf.square(gaps), axis=1)), None

        return self.policy_optimizer.minimize(loss)[0]

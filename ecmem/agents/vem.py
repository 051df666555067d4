"""VEM: Ma et al. (2022), "Offline Reinforcement Learning with Value-based Episodic Memory".

Two critics of states learn an expectile of the swept returns, so no unseen action is ever valued.
The policy clones the data's actions, weighted by exp(advantage).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.critics import ActorSettings, critique, norms, squared_errors
from ecmem.agents.offline import OfflineSettings
from ecmem.core.actions import ActionScale
from ecmem.core.settings import setting
from ecmem.learning.algorithm import Algorithm, Loss, Policy, Tensor, Tensors
from ecmem.learning.backend import tf
from ecmem.learning.layers import Layers

_MOST_EXPONENT = 1.0  # or the rare states of narrow data, whose values err most, go unlearnt


@dataclass(frozen=True)
class VEMConfig(OfflineSettings, ActorSettings):
    expectile: float = setting(0.7, "τ: the weight of a return above the value.", above=0, most=1)
    sharpness: float = setting(1.0, "Multiplies a standardised advantage in the exponent.", least=0)


class VEM(Algorithm):
    Config = VEMConfig
    targets = "windows"
    needs_data = True
    policy_head = "tanh"

    config: VEMConfig
    actions: ActionScale
    policy: Layers

    def build(self) -> None:
        make, (actor_norm, critic_norm) = self.make, norms(self.make)
        self.actions = ActionScale(make.agent.action_space)
        self.policy = make.policy(self.actions.size, actor_norm)
        self.critics = make.critics(2, 0, critic_norm)
        self.target_critics = make.targets("target_critics", self.critics)
        self.policy_optimizer = make.optimizer("policy_optimizer", [self.policy])
        self.critic_optimizer = make.optimizer("critic_optimizer", self.critics)
        self.policy_delay = self.config.policy_delay

    def act(self, policy: Policy, obs: Any, explore: bool) -> ndarray:
        action = np.tanh(policy(obs))
        return self.make.rng.normal(action, self.config.exploration_noise) if explore else action

    def next_values(self, next_obs: Tensor, noise: Tensor) -> Tensors:
        values = _values(self.target_critics, next_obs)
        return {"values": values, "action": tf.tanh(self.policy(next_obs))}

    def critic_loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """|τ - 1(V > R)|·(V - R)²."""
        gaps = _values(self.critics, batch["obs"]) - batch["target"]
        share = tf.where(gaps > 0, 1 - self.config.expectile, self.config.expectile)
        return squared_errors(tf.sqrt(share) * gaps, batch)

    def policy_loss(self, batch: Tensors) -> tuple[Tensor, None]:
        values = tf.reduce_mean(_values(self.critics, batch["obs"]), axis=1)
        advantages = tf.reduce_min(batch["target"], axis=1) - values
        advantages = (advantages - tf.reduce_mean(advantages)) / (
            tf.math.reduce_std(advantages) + 1e-6
        )
        exponents = self.config.sharpness * advantages
        weights = tf.nn.softmax(tf.clip_by_value(exponents, -_MOST_EXPONENT, _MOST_EXPONENT))
        gaps = tf.tanh(self.policy(batch["obs"])) - batch["action"]
        return tf.reduce_sum(weights * tf.reduce_mean(tf.square(gaps), axis=1)), None

    def losses(self) -> list[Loss]:
        return [
            Loss("critic", self.critic_loss, self.critic_optimizer),
            Loss("policy", self.policy_loss, self.policy_optimizer, delayed=True),
        ]

    def critique(self, obs: Tensor, action: Tensor) -> Tensors:
        return critique(self.critics, obs, action[:, :0])


def _values(critics: list[Layers], obs: Tensor) -> Tensor:
    return tf.concat([critic(obs) for critic in critics], axis=1)

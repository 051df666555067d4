"""TD3: Fujimoto, van Hoof and Meger (2018), "Addressing Function Approximation Error in
Actor-Critic Methods".

Inside the networks, and for all noise, each dimension of an action runs from -1 to 1.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.off_policy.learner import OffPolicyAgent, OffPolicyConfig
from ecmem.agents.off_policy.targets import WindowTargets
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.encoders import ActionScale
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.xla import Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class TD3Config(OffPolicyConfig):
    policy_delay: int = setting(2, "Critic updates for each update of the policy.", least=1)
    actor_norm: bool = setting(True, "Normalise the actor's hidden layers.")
    exploration_noise: float = setting(0.1, "The deviation of the noise on actions.", least=0)
    smoothing_noise: float = setting(0.2, "The deviation of the noise on target actions.", least=0)
    smoothing_clip: float = setting(0.5, "The most that this noise can be.", least=0)
    saturation_cost: float = setting(
        0.001, "The cost of the actor's squared output before tanh.", least=0
    )


class TD3(OffPolicyAgent):
    Config: ClassVar[type[AgentConfig]] = TD3Config
    CRITICS: ClassVar[int] = 2
    NORM: ClassVar[Norm] = "rms"

    def build(self) -> None:
        config = self.config
        self.policy_delay = config.policy_delay
        self.scale = ActionScale(self.action_space)
        actor_norm: Norm = self.NORM if config.actor_norm else "none"
        critic_norm: Norm = self.NORM if config.critic_norm else "none"
        self.policy_network = self.network(0, self.scale.size, actor_norm)
        self.critics = [self.network(self.scale.size, 1, critic_norm) for _ in range(self.CRITICS)]
        self.target_policy = self.policy_network.clone()
        self.target_critics = [critic.clone() for critic in self.critics]
        self.followers = [(self.target_policy, self.policy_network)]
        self.followers += zip(self.target_critics, self.critics, strict=True)
        self.policy_optimizer = Adam(self.policy_network.variables, config.learning_rate)
        critic_variables = [variable for critic in self.critics for variable in critic.variables]
        self.critic_optimizer = Adam(critic_variables, config.learning_rate)

    def act(self, obs: Any, deterministic: bool = False) -> ndarray:
        action = np.tanh(self.policy_output(obs))
        if deterministic:
            return self.scale.from_unit(action)
        if self.steps < self.config.warmup_steps:
            return self.scale.from_unit(self.rng.uniform(-1, 1, self.scale.size))
        return self.scale.from_unit(self.rng.normal(action, self.config.exploration_noise))

    def encode_actions(self, actions: ndarray) -> ndarray:
        return self.scale.to_unit(actions)

    def estimate(self, next_obs: Any, next_action: Any = None) -> tuple[ndarray, ndarray | None]:
        features = self.encoder(next_obs)
        noise = self.rng.standard_normal((len(features), self.scale.size), np.float32)
        outputs = self._evaluate(features, noise)
        self.require_finite("a value", outputs)
        if next_action is None:
            return outputs[:, :2], None
        gap = outputs[:, 2:] - self.encode_actions(next_action)
        return outputs[:, :2], np.sqrt(np.einsum("na,na->n", gap, gap) / self.scale.size)

    def evaluate_targets(self, next_obs: Tensor, *more: Tensor) -> Tensor:
        """Two estimates of Q'(s', π'(s') + ε), then π'(s'): [N, 2 + A]."""
        clip, (noise,) = self.config.smoothing_clip, more
        action = tf.tanh(self.target_policy(next_obs))
        noise = tf.clip_by_value(self.config.smoothing_noise * noise, -clip, clip)
        values = q_values(self.target_critics, next_obs, tf.clip_by_value(action + noise, -1, 1))
        return tf.concat([self.two_estimates(values), action], axis=1)

    def two_estimates(self, values: Tensor) -> Tensor:
        """From each critic's value [N, CRITICS] to the two [N, 2] that targets are made of."""
        return values

    def critic_errors(self, values: Tensor, target: Tensor) -> Tensor:
        return values - target

    def policy_value(self, obs: Tensor, action: Tensor) -> Tensor:
        return q_values(self.critics[:1], obs, action)

    def update_critics(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        def loss() -> tuple[Tensor, Tensor]:
            values = q_values(self.critics, batch["obs"], batch["action"])
            errors = self.critic_errors(values, batch["target"])
            squares = batch["weight"][:, None] * tf.square(errors)
            return tf.reduce_mean(squares), tf.reduce_mean(tf.abs(errors), axis=1)

        return self.critic_optimizer.minimize(loss)

    def update_policy(self, batch: Tensors) -> Tensor:
        def loss() -> tuple[Tensor, None]:
            output = self.policy_network(batch["obs"])
            value = tf.reduce_mean(self.policy_value(batch["obs"], tf.tanh(output)))
            return self.config.saturation_cost * tf.reduce_mean(tf.square(output)) - value, None

        return self.policy_optimizer.minimize(loss)[0]

    def critique(self, obs: Tensor, action: Tensor) -> Tensor:
        value = tf.reduce_mean(q_values(self.critics, obs, action), axis=1, keepdims=True)
        return tf.concat([value, self.critics[0].features(tf.concat([obs, action], 1))], axis=1)


class EpisodicTD3(TD3):
    Targets = WindowTargets


def q_values(critics: list[Perceptron], obs: Tensor, action: Tensor) -> Tensor:
    """Each critic's Q(s, a): [N, len(critics)]."""
    inputs = tf.concat([obs, action], axis=1)
    return tf.concat([critic(inputs) for critic in critics], axis=1)

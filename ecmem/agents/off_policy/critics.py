"""What agents with an actor and critics of continuous actions share.

Inside the networks, and for all noise, each dimension of an action runs from -1 to 1.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.off_policy.learner import OffPolicyAgent, OffPolicyConfig
from ecmem.agents.off_policy.targets import Verdict
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.encoders import ActionScale
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.xla import Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class CriticsConfig(OffPolicyConfig):
    policy_delay: int = setting(2, "Critic updates for each update of the policy.", least=1)
    actor_norm: bool = setting(True, "Normalise the actor's hidden layers.")


class CriticsAgent(OffPolicyAgent):
    """`evaluate_targets(next_obs, noise)` gives two values, the policy's action, and any bonus."""

    CRITICS: ClassVar[int] = 2
    NORM: ClassVar[Norm] = "rms"

    @abstractmethod
    def make_policy(self, norm: Norm) -> Perceptron: ...

    @abstractmethod
    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        """An action [A] on the unit scale."""

    def make_critic(self, norm: Norm) -> Perceptron:
        return self.network(self.scale.size, 1, norm)

    def q_values(self, critics: list[Perceptron], obs: Tensor, action: Tensor) -> Tensor:
        """Each critic's Q(s, a): [N, len(critics)]."""
        inputs = self.critic_inputs(obs, action)
        return tf.concat([critic(inputs) for critic in critics], axis=1)

    def critic_inputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return tf.concat([obs, action], axis=1)

    def target_noise(self, rows: int) -> ndarray:
        return self.normal(rows, self.scale.size)

    def critic_errors(self, values: Tensor, target: Tensor) -> Tensor:
        return values - target

    def build(self) -> None:
        config = self.config
        self.policy_delay, self.scale = config.policy_delay, ActionScale(self.action_space)
        self.policy_network = self.make_policy(self.NORM if config.actor_norm else "none")
        norm: Norm = self.NORM if config.critic_norm else "none"
        self.critics = [self.make_critic(norm) for _ in range(self.CRITICS)]
        self.target_critics = [critic.clone() for critic in self.critics]
        self.followers = list(zip(self.target_critics, self.critics, strict=True))
        self.policy_optimizer = Adam(self.policy_network.variables, config.learning_rate)
        critic_variables = [variable for critic in self.critics for variable in critic.variables]
        self.critic_optimizer = Adam(critic_variables, config.learning_rate)

    def follow_policy(self) -> Perceptron:
        """A target network of the policy."""
        self.followers.append((self.policy_network.clone(), self.policy_network))
        return self.followers[-1][0]

    def act(self, obs: Any, deterministic: bool = False) -> ndarray:
        if self.warming_up and not deterministic:
            self._obs_fields.flatten(obs)  # a bad one is refused all the same
            return self.scale.from_unit(self.rng.uniform(-1, 1, self.scale.size))
        return self.scale.from_unit(self.choose(obs, deterministic))

    def encode_actions(self, actions: ndarray) -> ndarray:
        return self.scale.to_unit(actions)

    def estimate(self, next_obs: Any, next_action: Any = None) -> Verdict:
        features, size = self.encoder(next_obs), self.scale.size
        outputs = self._evaluate(features, self.target_noise(len(features)))
        self.require_finite("a value", outputs)
        values, action, bonus = np.split(outputs, [2, 2 + size], axis=1)
        verdict = Verdict(values, bonus=bonus[:, 0].astype(float) if bonus.shape[1] else None)
        if next_action is None:
            return verdict
        gap = action - self.encode_actions(next_action)
        return verdict._replace(distance=np.sqrt(np.einsum("na,na->n", gap, gap) / size))

    def update_critics(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        def loss() -> tuple[Tensor, Tensor]:
            values = self.q_values(self.critics, batch["obs"], batch["action"])
            errors = self.critic_errors(values, batch["target"])
            squares = batch["weight"][:, None] * tf.square(errors)
            return tf.reduce_mean(squares), tf.reduce_mean(tf.abs(errors), axis=1)

        return self.critic_optimizer.minimize(loss)

    def critique(self, obs: Tensor, action: Tensor) -> Tensor:
        value = tf.reduce_mean(self.q_values(self.critics, obs, action), axis=1, keepdims=True)
        return tf.concat([value, self.critics[0].features(self.critic_inputs(obs, action))], axis=1)

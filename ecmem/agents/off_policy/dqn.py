"""DQN: Mnih et al. (2015), "Human-Level Control through Deep Reinforcement Learning".

Its settings add double Q-learning (van Hasselt et al., 2016), dueling heads (Wang et al., 2016),
noisy layers (Fortunato et al., 2018) and categorical returns (Bellemare et al., 2017).
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.off_policy.learner import OffPolicyAgent, OffPolicyConfig
from ecmem.agents.off_policy.targets import Verdict, WindowTargets
from ecmem.errors import InputError
from ecmem.memory.graph import Batch
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.encoders import discrete_actions
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.xla import Tensors
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class DQNConfig(OffPolicyConfig):
    learning_rate: float = changed(OffPolicyConfig, "learning_rate", 1e-3)
    hidden: tuple[int, ...] = changed(OffPolicyConfig, "hidden", (128, 128))
    warmup_steps: int = changed(OffPolicyConfig, "warmup_steps", 1000)
    updates_per_step: float = changed(OffPolicyConfig, "updates_per_step", 0.5)
    tau: float = changed(OffPolicyConfig, "tau", 0.02)
    epsilon: float = setting(0.05, "The chance of a random action, in the end.", least=0, most=1)
    epsilon_steps: int = setting(5000, "Steps after warm-up in which it falls from 1.", least=1)
    double: bool = setting(True, "Let the online network choose the next action.")
    dueling: bool = setting(False, "Learn a state's value and its actions' advantages apart.")
    noisy: bool = setting(False, "Explore by noise in the weights, and not by epsilon.")
    categorical: bool = setting(False, "Learn a distribution of returns.")
    atoms: int = setting(51, "The returns that this distribution is over.", least=2)
    value_min: float = setting(-100.0, "The least of them.")
    value_max: float = setting(100.0, "The greatest of them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_min >= self.value_max:
            raise InputError(f"value_min must be below value_max ({self.value_max})")


class DQN(OffPolicyAgent):
    Config: ClassVar[type[AgentConfig]] = DQNConfig

    def build(self) -> None:
        config, space = self.config, discrete_actions(self.action_space)
        if self.targets.rule.name == "twin":
            raise InputError("the twin rule needs two critics; use max, lean or blend")
        self.actions, self.first_action = int(space.n), int(space.start)
        self.support = np.linspace(config.value_min, config.value_max, config.atoms, dtype="f")
        # One row for each action, and with dueling one more for the state.
        self.head = (self.actions + config.dueling, config.atoms if config.categorical else 1)
        self.policy_network = self.network(
            0, self.head[0] * self.head[1], "rms" if config.critic_norm else "none", config.noisy
        )
        self.target_network = self.policy_network.clone()
        self.followers = [(self.target_network, self.policy_network)]
        self.optimizer = Adam(self.policy_network.variables, config.learning_rate)

    def act(self, obs: Any, deterministic: bool = False) -> int:
        config = self.config
        noise = self.policy_network.noise(self.rng) if config.noisy and not deterministic else None
        output = self.policy_output(obs, noise).reshape(self.head)
        if not deterministic and self.rng.random() < self.chance_of_random():
            return self.first_action + int(self.rng.integers(self.actions))
        output = output[:-1] - output[:-1].mean(axis=0) + output[-1] if config.dueling else output
        if config.categorical:
            odds = np.exp(output - output.max(axis=1, keepdims=True))
            output = odds.dot(self.support) / odds.sum(axis=1)
        return self.first_action + int(output.argmax())

    def chance_of_random(self) -> float:
        config, since_warmup = self.config, self.steps - self.config.warmup_steps
        if config.noisy:
            return float(since_warmup < 0)
        return max(config.epsilon, 1 - (1 - config.epsilon) * since_warmup / config.epsilon_steps)

    def outputs(self, network: Perceptron, obs: Tensor, noise: Tensor = None) -> Tensor:
        """Q [N, A, 1], or the logits [N, A, atoms] of its distribution."""
        rows = tf.reshape(network(obs, noise), [-1, *self.head])
        if not self.config.dueling:
            return rows
        return rows[:, :-1] - tf.reduce_mean(rows[:, :-1], axis=1, keepdims=True) + rows[:, -1:]

    def expected(self, outputs: Tensor) -> Tensor:
        if self.config.categorical:
            return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, axis=-1)
        return outputs[..., 0]

    def greedy_outputs(self, next_obs: Tensor) -> tuple[Tensor, Tensor]:
        """The target network's outputs [N, 1 or atoms] for the greedy action, and that action."""
        outputs = self.outputs(self.target_network, next_obs)
        chooser = self.outputs(self.policy_network, next_obs) if self.config.double else outputs
        action = tf.argmax(self.expected(chooser), axis=1, output_type=tf.int32)
        return _pick(outputs, action), action

    def encode_actions(self, actions: ndarray) -> ndarray:
        return actions.astype(np.int32) - self.first_action

    def estimate(self, next_obs: Any, next_action: Any = None) -> Verdict:
        outputs = self._evaluate(self.encoder(next_obs))
        self.require_finite("a value", outputs)
        if next_action is None:
            return Verdict(outputs[:, [0, 0]])
        return Verdict(
            outputs[:, [0, 0]], 1.0 * (outputs[:, 1] != self.encode_actions(next_action))
        )

    def evaluate_targets(self, next_obs: Tensor, *more: Tensor) -> Tensor:
        outputs, action = self.greedy_outputs(next_obs)
        return tf.stack([self.expected(outputs), tf.cast(action, tf.float32)], axis=1)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        inputs = {}
        if self.config.noisy:
            inputs["noise"] = np.array([self.policy_network.noise(self.rng) for _ in range(count)])
        if self.config.categorical:
            discount = batch.get("discount", self.config.gamma * ~batch["terminated"])
            inputs["discount"] = discount.astype(np.float32).reshape(count, -1)
            inputs["next_obs"] = np.stack(np.split(self.encoder(batch["next_obs"]), count))
        return inputs

    def target_distribution(self, batch: Tensors) -> Tensor:
        """The discounted next distribution, moved to have the target as its mean, on the support.

        For an n-step target this is the paper's r + γ·Z. It lets an episodic target serve as well.
        """
        chances = tf.nn.softmax(self.greedy_outputs(batch["next_obs"])[0])
        spread = self.support - tf.reduce_sum(chances * self.support, axis=1, keepdims=True)
        returns = batch["target"] + batch["discount"][:, None] * spread
        returns = tf.clip_by_value(returns, self.support[0], self.support[-1])
        gaps = tf.abs(returns[:, None] - self.support[:, None]) / (
            self.support[1] - self.support[0]
        )
        return tf.stop_gradient(tf.reduce_sum(tf.nn.relu(1 - gaps) * chances[:, None], axis=2))

    def losses(self, outputs: Tensor, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Each row's loss, and its error."""
        taken = _pick(outputs, batch["action"])
        errors = self.expected(taken) - batch["target"][:, 0]
        if not self.config.categorical:
            return tf.square(errors), errors
        wanted = self.target_distribution(batch)
        return -tf.reduce_sum(wanted * tf.nn.log_softmax(taken), axis=1), errors

    def update_critics(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        def loss() -> tuple[Tensor, Tensor]:
            outputs = self.outputs(self.policy_network, batch["obs"], batch.get("noise"))
            losses, errors = self.losses(outputs, batch)
            return tf.reduce_mean(batch["weight"] * losses), tf.abs(errors)

        return self.optimizer.minimize(loss)

    def critique(self, obs: Tensor, action: Tensor) -> Tensor:
        value = self.expected(_pick(self.outputs(self.policy_network, obs), action))
        return tf.concat([value[:, None], self.policy_network.features(obs)], axis=1)


class EpisodicDQN(DQN):
    Targets = WindowTargets


def _pick(outputs: Tensor, action: Tensor) -> Tensor:
    """outputs[n, action[n]], as a sum, whose gradient is cheaper than a gather's."""
    return tf.reduce_sum(outputs * tf.one_hot(action, outputs.shape[1])[:, :, None], axis=1)

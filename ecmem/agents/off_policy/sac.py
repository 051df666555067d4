"""SAC with a learnt temperature: Haarnoja et al. (2018), "Soft Actor-Critic Algorithms and
Applications".

A state's value is min Q'(s', a') - α·log π(a'|s'). In a sweep, that entropy term is also the bonus
on the successor's return, so a long return counts the entropy of every step that it passes.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.off_policy.critics import CriticsAgent, CriticsConfig
from ecmem.agents.off_policy.targets import WindowTargets
from ecmem.errors import InputError
from ecmem.memory.graph import Batch
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import squashed_log_prob, squashed_sample, unsquashed
from ecmem.networks.multiplier import Multiplier
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.xla import Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class SoftConfig(CriticsConfig):
    temperature: float = setting(0.2, "α at the start.", above=0)


@dataclass(frozen=True)
class SACConfig(SoftConfig):
    target_entropy: float | None = setting(
        -1.0, "The entropy that α aims at, for each action dimension. null: α stays as it is."
    )


class SAC(CriticsAgent):
    Config: ClassVar[type[AgentConfig]] = SACConfig

    def make_policy(self, norm: Norm) -> Perceptron:
        return self.network(0, 2 * self.scale.size, norm)

    def build(self) -> None:
        if self.memory.merge:
            raise InputError("merge cannot carry the entropy along the graph; use em-td3")
        super().build()
        self.temperature = Multiplier(self.config.temperature, self.config.learning_rate)

    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        noise = 0.0 if deterministic else self.normal(self.scale.size)
        return squashed_sample(self.policy_output(obs), noise, np)[0]

    def cost(self, obs: Tensor, output: Tensor, raw: Tensor) -> Tensor:
        """What α weighs against the value [N]."""
        return squashed_log_prob(output, raw)

    def budget(self) -> float | None:
        """The mean cost that α aims at, if it is learnt."""
        entropy = self.config.target_entropy
        return None if entropy is None else -entropy * self.scale.size

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor:
        return squashed_log_prob(self.policy_network(obs), unsquashed(action))

    def evaluate_targets(self, next_obs: Tensor, *more: Tensor) -> Tensor:
        output = self.policy_network(next_obs)
        action, raw = squashed_sample(output, more[0])
        bonus = -self.temperature.value * self.cost(next_obs, output, raw)[:, None]
        values = self.q_values(self.target_critics, next_obs, action) + bonus
        return tf.concat([values, squashed_sample(output, 0.0)[0], bonus], axis=1)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        return {"noise": self.normal(count, self.config.batch_size, self.scale.size)}

    def update_policy(self, batch: Tensors) -> Tensor:
        def loss() -> tuple[Tensor, Tensor]:
            output = self.policy_network(batch["obs"])
            action, raw = squashed_sample(output, batch["noise"])
            cost = tf.reduce_mean(self.cost(batch["obs"], output, raw))
            values = tf.reduce_min(self.q_values(self.critics, batch["obs"], action), axis=1)
            return self.temperature.value * cost - tf.reduce_mean(values), cost

        total, cost = self.policy_optimizer.minimize(loss)
        if (budget := self.budget()) is not None:
            self.temperature.update(cost - budget)
        return total


class EpisodicSAC(SAC):
    Targets = WindowTargets

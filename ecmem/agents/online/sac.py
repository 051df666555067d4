"""SAC with a learnt temperature: Haarnoja et al. (2018), "Soft Actor-Critic Algorithms and
Applications".

A state's value is min Q'(s', a') - α·log π(a'|s'). In a sweep, that entropy term is also the bonus
on the successor's return, so a long return counts the entropy of every step that it passes.
Under `scale_values`, α is on the critics' scale.
"""

from dataclasses import dataclass
from typing import ClassVar

from gymnasium import spaces
from numpy import ndarray

from ecmem.agents.critics import ActorSettings, critic_norm, critique, q_values, squared_errors
from ecmem.core.actions import ActionScale
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.core.settings import Settings, setting
from ecmem.exploration.explorers import Explorer
from ecmem.learning.algorithm import Algorithm, Loss, Tensor, Tensors
from ecmem.learning.config import LearnerConfig
from ecmem.networks.backend import tf
from ecmem.networks.distributions import squashed_log_prob, squashed_sample, unsquashed
from ecmem.networks.layers import Layers
from ecmem.networks.multiplier import Multiplier
from ecmem.policy.heads import SquashedGaussianHead
from ecmem.policy.network import PolicyDesign


@dataclass(frozen=True)
class SACConfig(ActorSettings):
    temperature: float = setting(0.2, "The temperature α at the start.", above=0)
    target_entropy: float | None = setting(
        -1.0, "The entropy that α aims at, for each action dimension. null: α stays as it is."
    )


class SAC(Algorithm):
    Config: ClassVar[type[Settings]] = SACConfig
    explorer = Explorer
    takes_value_scale = True

    config: SACConfig
    actions: ActionScale
    policy: Layers

    @classmethod
    def design_policy(
        cls, config: ActorSettings, learner: LearnerConfig, action_space: spaces.Space
    ) -> PolicyDesign:
        return PolicyDesign(SquashedGaussianHead(action_space), config.norm())

    def build(self) -> None:
        make = self.make
        if make.agent.memory.merge:
            raise InputError("merge cannot carry the entropy along the graph; use em-td3")
        self.actions = ActionScale(make.agent.action_space)
        self.policy = make.designed_policy()
        self.critics = make.critics(2, self.actions.size, critic_norm(make.agent.config))
        self.target_critics = make.targets("target_critics", self.critics)
        self.policy_optimizer = make.optimizer("policy_optimizer", [self.policy])
        self.critic_optimizer = make.optimizer("critic_optimizer", self.critics)
        temperature = Multiplier(self.config.temperature, make.read_rate)
        self.temperature = make.keep("temperature", temperature)
        self.policy_delay = self.config.policy_delay

    def cost(self, obs: Tensor, output: Tensor, raw: Tensor) -> Tensor:
        """log π(a|s) [N], which α weighs against the value. `raw` is the action before tanh."""
        return squashed_log_prob(output, raw)

    def budget(self) -> float | None:
        """The mean cost that α aims at, or None if α is fixed."""
        if self.config.target_entropy is None:
            return None
        return -self.config.target_entropy * self.actions.size

    def next_values(self, next_obs: Tensor, noise: Tensor) -> Tensors:
        """Each target critic's soft value [N, 2]: Q'(s', a') - α·log π(a'|s'), with a' ~ π."""
        output = self.policy(next_obs)
        action, raw = squashed_sample(output, noise)
        bonus = -self.temperature.value * self.cost(next_obs, output, raw)
        values = q_values(self.target_critics, next_obs, action) + bonus[:, None]
        greedy_action, _ = squashed_sample(output, 0.0)
        return {"values": values, "action": greedy_action, "bonus": bonus}

    def critic_loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        values = q_values(self.critics, batch["obs"], batch["action"])
        return squared_errors(values - batch["target"], batch)

    def policy_loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """α·log π(a|s) - min Q(s, a) with a ~ π, and the mean cost for α's update."""
        output = self.policy(batch["obs"])
        action, raw = squashed_sample(output, batch["noise"])
        cost = tf.reduce_mean(self.cost(batch["obs"], output, raw))
        values = tf.reduce_min(q_values(self.critics, batch["obs"], action), axis=1)
        return self.temperature.value * cost - tf.reduce_mean(values), cost

    def update_temperature(self, cost: Tensor) -> None:
        """Raise α while the mean cost is above its budget, and lower it while it is below."""
        budget = self.budget()
        if budget is not None:
            self.temperature.update(cost - budget)

    def losses(self) -> list[Loss]:
        return [
            Loss("critic", self.critic_loss, self.critic_optimizer),
            Loss(
                "policy",
                self.policy_loss,
                self.policy_optimizer,
                delayed=True,
                after=self.update_temperature,
            ),
        ]

    def target_noise(self, rows: int) -> ndarray:
        return self.make.normal(rows, self.actions.size)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        batch_size = len(batch["target"]) // count
        return {"noise": self.make.normal(count, batch_size, self.actions.size)}

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor:
        return squashed_log_prob(self.policy(obs), unsquashed(action))

    def critique(self, obs: Tensor, action: Tensor) -> Tensors:
        outputs = critique(self.critics, obs, action)
        outputs["log_prob"] = self.log_prob(obs, action)
        return outputs

"""TD3: Fujimoto, van Hoof and Meger (2018), "Addressing Function Approximation Error in
Actor-Critic Methods".

    next value   min over the target critics of Q'(s', π'(s') + ε), with ε clipped noise,
                 less `pessimism` times the gap between them
    critics      minimise (Q(s, a) - target)²
    policy       maximises Q(s, π(s)), once for every `policy_delay` of the critics' updates

`ecmem.learning.values.targets` makes the target of the next values, and
`ecmem.learning.off_policy` runs the round. Each dimension of an action runs from -1 to 1 here.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.agents.critics import ActorSettings, critic_norm, critique, q_values, squared_errors
from ecmem.core.actions import ActionScale
from ecmem.core.batches import Batch
from ecmem.core.settings import Settings, setting
from ecmem.exploration.explorers import NoiseAndSearch
from ecmem.learning.algorithm import Algorithm, Loss, Tensor, Tensors
from ecmem.learning.config import LearnerConfig
from ecmem.networks.backend import tf
from ecmem.networks.layers import Layers
from ecmem.policy.heads import TanhHead
from ecmem.policy.network import PolicyDesign
from ecmem.policy.perceptron import Norm

_MIN_SATURATION_SHARE = 0.1  # of the first cost
_SATURATION_HALVED_AT = 10_000  # updates


@dataclass(frozen=True)
class TD3Config(ActorSettings):
    smoothing_noise: float = setting(
        0.2, "The standard deviation of the noise on target actions.", least=0
    )
    smoothing_clip: float = setting(0.5, "The bound on the noise on target actions.", least=0)
    pessimism: float = setting(
        0.5, "The share of the gap between the critics that is taken off a next value.", least=0
    )
    saturation_cost: float = setting(
        0.01, "The cost of the actor's squared output before tanh.", least=0
    )
    saturation_fades: bool = setting(
        True, "Let saturation_cost fall to a tenth, as the critics learn which actions pay."
    )
    target_policy: bool = setting(False, "Take next actions from a target network of the policy.")
    policy_smoothing: float = setting(
        0.2, "The standard deviation of the noise on actions in the policy's loss.", least=0
    )
    policy_apart: bool = setting(
        True, "Update the policy against the critics of before the round, on a core of its own."
    )
    policy_critic: str = setting(
        "least", "Which critic's value the policy maximises.", choices=("first", "least", "mean")
    )


class TD3(Algorithm):
    Config: ClassVar[type[Settings]] = TD3Config
    explorer = NoiseAndSearch
    takes_value_scale = True
    critic_count: ClassVar[int] = 2
    norm: ClassVar[Norm] = "rms"
    noisy: ClassVar[bool] = False

    config: TD3Config
    actions: ActionScale
    policy: Layers

    @classmethod
    def design_policy(
        cls, config: TD3Config, learner: LearnerConfig, action_space: spaces.Space
    ) -> PolicyDesign:
        return PolicyDesign(TanhHead(action_space), config.norm(cls.norm), cls.noisy)

    def build(self) -> None:
        make = self.make
        self.actions = ActionScale(make.agent.action_space)
        self.policy = make.designed_policy()
        norm = critic_norm(make.agent.config, self.norm)
        self.critics = make.critics(self.critic_count, self.actions.size, norm)
        self.target_critics = make.targets("target_critics", self.critics)
        self.target_policy = self.policy
        if self.config.target_policy:
            (self.target_policy,) = make.targets("target_policy", [self.policy])
        self.policy_optimizer = make.optimizer("policy_optimizer", [self.policy])
        self.critic_optimizer = make.optimizer("critic_optimizer", self.critics)
        self.policy_delay = self.config.policy_delay
        self.policy_apart = self.config.policy_apart

    def next_values(self, next_obs: Tensor, noise: Tensor) -> Tensors:
        """Each target critic's value [N, critics] of the smoothed target action."""
        clip = self.config.smoothing_clip
        action = tf.tanh(self.target_policy(next_obs))
        noise = tf.clip_by_value(self.config.smoothing_noise * noise, -clip, clip)
        smoothed = tf.clip_by_value(action + noise, -1, 1)
        values = q_values(self.target_critics, next_obs, smoothed)
        gap = tf.reduce_max(values, axis=1) - tf.reduce_min(values, axis=1)
        return {"values": values - self.config.pessimism * gap[:, None], "action": action}

    def critic_loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """(Q(s, a) - target)², for each critic."""
        errors = q_values(self.critics, batch["obs"], batch["action"]) - batch["target"]
        return squared_errors(errors, batch)

    def policy_loss(self, batch: Tensors) -> tuple[Tensor, None]:
        """-Q(s, π(s)), and a cost that keeps the actor's tanh from saturating."""
        config = self.config
        output = self.policy(batch["obs"], batch.get("weight_noise"))
        action = tf.tanh(output)
        if config.policy_smoothing:  # the gradient passes the clip as if it were not there
            action += config.policy_smoothing * batch["noise"]
            action += tf.stop_gradient(tf.clip_by_value(action, -1, 1) - action)
        critics = self.critics[:1] if config.policy_critic == "first" else self.critics
        values = q_values(critics, batch["obs"], action)
        if config.policy_critic == "least":
            values = tf.reduce_min(values, axis=1)
        cost = batch.get("saturation_cost", config.saturation_cost)
        saturation = cost * tf.reduce_mean(tf.square(output))
        return saturation - tf.reduce_mean(values), None

    def losses(self) -> list[Loss]:
        return [
            Loss("critic", self.critic_loss, self.critic_optimizer),
            Loss("policy", self.policy_loss, self.policy_optimizer, delayed=True),
        ]

    def target_noise(self, rows: int) -> ndarray:
        return self.make.normal(rows, self.actions.size)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        inputs = {}
        if self.config.policy_smoothing:
            batch_size = len(batch["target"]) // count
            inputs["noise"] = self.make.normal(count, batch_size, self.actions.size)
        if self.config.saturation_fades:
            inputs["saturation_cost"] = np.full(count, self.faded_saturation_cost(), np.float32)
        return inputs

    def faded_saturation_cost(self) -> float:
        """The cost keeps a new actor gentle, but would hold a good one back from full force."""
        agent = self.make.agent
        share = _MIN_SATURATION_SHARE
        if not agent.warm_started:
            share = max(share, 1 / (1 + agent.updates / _SATURATION_HALVED_AT))
        return share * self.config.saturation_cost

    def critique(self, obs: Tensor, action: Tensor) -> Tensors:
        return critique(self.critics, obs, action)

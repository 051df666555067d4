"""Sequential DQN, after Metz et al. (2017), "Discrete Sequential Prediction of Continuous Actions
for Deep RL". It takes actions of several parts: choices, amounts, or both.

    Q(s, a) = V(s) + Σᵢ Aᵢ(s, a₁ … aᵢ),  where  Aᵢ = uᵢ(aᵢ) - max uᵢ

uᵢ scores the levels of part i, given the state and the parts before it. Any Q can be written so.
No Aᵢ is above 0, so taking each part's best level in turn reaches max Q = V, at a cost that grows
with the sum of the parts' sizes. The paper backs a value up from part to part; here one squared
error on the whole action's Q teaches them all. `ecmem.policy.sequential` has the form of u.
"""

from dataclasses import dataclass
from typing import ClassVar

from gymnasium import spaces

from ecmem.agents.critics import critic_norm, squared_errors
from ecmem.core.action_parts import ActionParts
from ecmem.core.masks import MASK
from ecmem.core.settings import Settings, setting
from ecmem.exploration.explorers import EpsilonDecay
from ecmem.learning.algorithm import Algorithm, Loss, Tensor, Tensors
from ecmem.learning.config import LearnerConfig
from ecmem.networks.backend import tf
from ecmem.networks.distributions import only
from ecmem.networks.layers import Layers
from ecmem.networks.perceptron import Perceptron
from ecmem.policy.network import PolicyDesign
from ecmem.policy.sequential import SequentialHead


@dataclass(frozen=True)
class SDQNConfig(Settings):
    context_size: int = setting(
        32, "The width of the layer through which a part sees the parts before it.", least=1
    )


class SDQN(Algorithm):
    Config: ClassVar[type[Settings]] = SDQNConfig
    explorer = EpsilonDecay
    takes_value_scale = True

    config: SDQNConfig
    actions: ActionParts
    policy: Perceptron

    @classmethod
    def design_policy(
        cls, config: SDQNConfig, learner: LearnerConfig, action_space: spaces.Space
    ) -> PolicyDesign:
        return PolicyDesign(SequentialHead(action_space, config.context_size), critic_norm(learner))

    def build(self) -> None:
        make = self.make
        head = SequentialHead(make.agent.action_space, self.config.context_size)
        self.actions = head.codec
        self.turns = head.turns
        self.policy = make.policy_with_head_weights()
        self.critics = [self.policy]
        (self.target_network,) = make.targets("target_network", self.critics)
        self.optimizer = make.optimizer("optimizer", self.critics)

    def in_turn(
        self, network: Layers, obs: Tensor, mask: Tensor, action: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        """Q [N, 1] of that action [N, P], or with None of the greedy one; and the action."""
        assert isinstance(network, Perceptron)
        widths = [turn.stop - turn.start for turn in self.turns]
        *own_scores, context, value = tf.split(
            network(obs), [*widths, self.config.context_size, 1], axis=1
        )
        kernels = tf.split(network.head["kernel"], widths, axis=1)
        embeddings = tf.split(network.head["earlier"], widths)
        levels = []
        for place, turn in enumerate(self.turns):
            scores = own_scores[place] + tf.nn.relu(context) @ kernels[place]
            if turn.basis is not None:
                scores = tf.matmul(scores, turn.basis, transpose_b=True)
            if mask is not None and place < self.actions.choice_count:
                scores = only(scores, mask[:, turn.start : turn.stop])
            if action is None:
                levels.append(tf.argmax(scores, axis=1, output_type=tf.int32))
            else:
                levels.append(action[:, place])

            taken = tf.one_hot(levels[-1], scores.shape[1])
            value += tf.reduce_sum(scores * taken, axis=1, keepdims=True)
            value -= tf.reduce_max(scores, axis=1, keepdims=True)
            if turn.basis is not None:
                taken = tf.matmul(taken, turn.basis)
            context += taken @ embeddings[place]
        return value, tf.stack(levels, axis=1)

    def next_values(self, next_obs: Tensor, noise: Tensor) -> Tensors:
        return self.masked_values(next_obs, noise, None)

    def masked_values(self, next_obs: Tensor, noise: Tensor, mask: Tensor) -> Tensors:
        """Double Q-learning: the target network's value of the online network's action."""
        _, action = self.in_turn(self.policy, next_obs, mask)
        values, _ = self.in_turn(self.target_network, next_obs, mask, action)
        return {"values": values, "action": action}

    def critic_loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """(Q(s, a) - target)²"""
        values, _ = self.in_turn(self.policy, batch["obs"], batch.get(MASK), batch["action"])
        return squared_errors(values - batch["target"], batch)

    def losses(self) -> list[Loss]:
        return [Loss("critic", self.critic_loss, self.optimizer, also="policy")]

    def critique(self, obs: Tensor, action: Tensor) -> Tensors:
        values, _ = self.in_turn(self.policy, obs, None, action)
        return {"value": values[:, 0], "features": self.policy.features(obs)}

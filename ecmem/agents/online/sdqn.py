"""Sequential DQN, after Metz et al. (2017), "Discrete Sequential Prediction of Continuous Actions
for Deep RL". It takes actions of several parts: choices, amounts, or both.

    Q(s, a) = V(s) + Σᵢ Aᵢ(s, a₁ … aᵢ),  where  Aᵢ = uᵢ(aᵢ) - max uᵢ

uᵢ scores the levels of part i, given the state and the parts before it. Any Q can be written so.
No Aᵢ is above 0, so taking each part's best level in turn reaches max Q = V, at a cost that grows
with the sum of the parts' sizes. The paper backs a value up from part to part; here one squared
error on the whole action's Q teaches them all. `ecmem.policy.sequential` has the form of u, and
`ecmem.agents.myopia` the rival that acts where an action's future is only noise.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.agents.critics import critic_norm, squared_errors
from ecmem.agents.myopia import MYOPIC_COLUMN, Myopia, describe_myopia
from ecmem.core.action_parts import ActionParts
from ecmem.core.batches import Batch
from ecmem.core.masks import MASK
from ecmem.core.settings import Settings, setting
from ecmem.exploration.explorers import EpsilonDecay
from ecmem.learning.algorithm import Algorithm, Loss, Tensor, Tensors
from ecmem.learning.config import LearnerConfig
from ecmem.networks import lasso
from ecmem.networks.backend import tf
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.sequential import InTurnValues
from ecmem.policy.network import PolicyDesign
from ecmem.policy.sequential import SequentialHead

_MAX_SHRINKAGE = 0.25  # of the learning rate, so that a clear cause is learnt from few steps too
_REWARD_LASSO = 3  # times Q's: an action's effect is a larger share of a reward than of a return


@dataclass(frozen=True)
class SDQNConfig(Settings):
    context_size: int = setting(
        32, "The width of the layer through which a part sees the parts before it.", least=1
    )
    lasso: float = setting(
        0.5, "Shrink each weight by so many times what chance would move it by; 0: none.", least=0
    )
    myopia: bool = setting(
        False, "Act on the immediate reward alone while it predicts returns better than Q does."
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
        self.in_turn = InTurnValues(head)
        self.policy = make.policy_with_head_weights()
        self.in_turn.initialise(self.policy, make.rng)
        # A user's losses train the policy's network, which under myopia is only a copy.
        has_rivals = self.config.myopia and not make.agent.config.extra_losses
        self.critics = make.keep("critics", [self.policy.clone() if has_rivals else self.policy])
        self.learnt = list(self.critics)
        self.myopia = None
        if has_rivals:
            self.reward_network = make.keep("reward_network", self.policy.clone())
            self.learnt.append(self.reward_network)
            myopia = Myopia(make, self.policy, self.learnt, self.in_turn.values)
            self.myopia = make.keep("myopia", myopia)
        (self.target_network,) = make.targets("target_network", self.critics)
        self.optimizer = make.optimizer("optimizer", self.learnt)
        self.drift = make.keep("drift", lasso.Drift())

    def next_values(self, next_obs: Tensor, noise: Tensor) -> Tensors:
        return self.masked_values(next_obs, noise, None)

    def masked_values(self, next_obs: Tensor, noise: Tensor, mask: Tensor) -> Tensors:
        """Double Q-learning: the target network's value of the policy's action."""
        action = self.in_turn.greedy(self.policy, next_obs, mask)
        values = self.in_turn.values(self.target_network, next_obs, mask, action)
        return {"values": values, "action": action}

    def critic_loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """(Q(s, a) - target)², and the same for any network of the immediate reward."""
        steps = batch["obs"], batch.get(MASK), batch["action"]
        values = self.in_turn.values(self.critics[0], *steps)
        loss, errors = squared_errors(values - batch["target"], batch)
        if self.myopia:
            rewards = self.in_turn.values(self.reward_network, *steps)
            loss += squared_errors(rewards - batch["standard_reward"], batch)[0]
        return loss, errors

    def after_update(self, errors: Tensor) -> None:
        """Shrink the weights, which keeps noise from being learnt, and hand them to the policy."""
        for network, factor in zip(self.learnt, (1, _REWARD_LASSO), strict=False):
            assert isinstance(network, Perceptron)
            share = tf.minimum(factor * self.config.lasso * self.drift.share, _MAX_SHRINKAGE)
            lasso.shrink(network, self.make.rate * share)
        if self.myopia:
            self.myopia.copy_to_policy()

    def losses(self) -> list[Loss]:
        after = self.after_update
        return [Loss("critic", self.critic_loss, self.optimizer, after=after, also="policy")]

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        self.make.wait()
        agent = self.make.agent
        self.drift.follow(agent.config.batch_size, steps=max(agent.steps, len(agent.memory)))
        if not self.myopia:
            return {}
        self.myopia.reconsider(batch)
        rewards = np.asarray(batch.get("credit", batch["reward"]))
        standard = (rewards - rewards.mean()) / (rewards.std() or 1)
        return {"standard_reward": standard.astype(np.float32).reshape(count, -1, 1)}

    def metrics(self) -> dict[str, float]:
        return {MYOPIC_COLUMN: float(self.myopia.on)} if self.myopia else {}

    def describe_switch(self, column: str, on: bool) -> str | None:
        return describe_myopia(on) if column == MYOPIC_COLUMN else None

    def critique(self, obs: Tensor, action: Tensor) -> Tensors:
        (critic,) = self.critics
        values = self.in_turn.values(critic, obs, None, action)
        return {"value": values[:, 0], "features": critic.features(obs)}

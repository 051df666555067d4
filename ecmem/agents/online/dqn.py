"""DQN: Mnih et al. (2015), "Human-Level Control through Deep Reinforcement Learning".

Its settings add double Q-learning (van Hasselt et al., 2016), dueling heads (Wang et al., 2016),
noisy layers (Fortunato et al., 2018), categorical returns (Bellemare et al., 2017) and advantage
learning (Bellemare et al., 2016).
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.agents.critics import critic_norm
from ecmem.core.actions import Choices
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.core.masks import MASK, NEXT_MASK, allowed
from ecmem.core.settings import Settings, setting
from ecmem.exploration.explorers import EpsilonDecay, Explorer, NoisyLayers
from ecmem.learning.algorithm import Algorithm, Loss, Tensor, Tensors
from ecmem.learning.config import LearnerConfig
from ecmem.networks.backend import tf
from ecmem.networks.distributions import only
from ecmem.networks.layers import Layers
from ecmem.policy.heads import ValueHead
from ecmem.policy.network import PolicyDesign

# How far a never-allowed action's value is held below a taken one's.
_MARGIN_SHARE = 0.1
_MIN_MARGIN = 0.01


@dataclass(frozen=True)
class DQNConfig(Settings):
    double: bool = setting(True, "Let the online network choose the next action.")
    dueling: bool = setting(True, "Learn a state's value and its actions' advantages apart.")
    noisy: bool = setting(False, "Explore by noise in the weights, and not by epsilon.")
    categorical: bool = setting(False, "Learn a distribution of returns, as C51 does.")
    atoms: int = setting(
        51, "The number of returns that a categorical distribution is over.", least=2
    )
    value_min: float = setting(-100.0, "The least return of a categorical distribution.")
    value_max: float = setting(100.0, "The greatest return of a categorical distribution.")
    action_gap: float = setting(
        0.7, "α of advantage learning, which widens gaps by 1 / (1 - α).", least=0, most=0.99
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.value_min >= self.value_max:
            raise InputError(f"value_min must be below value_max ({self.value_max})")

    @property
    def support(self) -> ndarray:
        """The returns [atoms] that a categorical distribution is over."""
        return np.linspace(self.value_min, self.value_max, self.atoms, dtype=np.float32)


class DQN(Algorithm):
    Config: ClassVar[type[Settings]] = DQNConfig
    takes_value_scale = True
    usual_blend = 0.7

    config: DQNConfig
    actions: Choices
    policy: Layers

    @classmethod
    def explorer_for(cls, config: DQNConfig) -> type[Explorer]:
        return NoisyLayers if config.noisy else EpsilonDecay

    @staticmethod
    def head_for(config: DQNConfig, action_space: spaces.Space) -> ValueHead:
        support = config.support if config.categorical else None
        return ValueHead(action_space, config.dueling, support)

    @classmethod
    def design_policy(
        cls, config: DQNConfig, learner: LearnerConfig, action_space: spaces.Space
    ) -> PolicyDesign:
        return PolicyDesign(cls.head_for(config, action_space), critic_norm(learner), config.noisy)

    def build(self) -> None:
        make = self.make
        self.head = self.head_for(self.config, make.agent.action_space)
        self.actions = self.head.codec
        self.support = self.config.support
        self.fixed_value_range = self.config.categorical
        self.counts_states = isinstance(make.agent.observation_space, spaces.Discrete)
        self.policy = make.designed_policy(is_critic=True)
        self.critics = [self.policy]
        (self.target_network,) = make.targets("target_network", self.critics)
        self.optimizer = make.optimizer("optimizer", self.critics)

    def outputs(self, network: Layers, obs: Tensor, noise: Tensor = None) -> Tensor:
        """Q [N, A, 1], or the logits [N, A, atoms] of its distribution."""
        rows = tf.reshape(network(obs, noise), [-1, *self.head.shape])
        if not self.config.dueling:
            return rows
        advantages = rows[:, :-1]
        state_value = rows[:, -1:]
        return advantages - tf.reduce_mean(advantages, axis=1, keepdims=True) + state_value

    def expected(self, outputs: Tensor) -> Tensor:
        """The expected return [...] of outputs [..., 1 or atoms]."""
        if self.config.categorical:
            return tf.reduce_sum(tf.nn.softmax(outputs) * self.support, axis=-1)
        return outputs[..., 0]

    def only_allowed(self, values: Tensor, mask: Tensor | None) -> Tensor:
        """Values [N, A], with those that a mask [N, M] forbids far below the rest."""
        if mask is not None and len(self.actions.switches.counts) > 1:
            mask = tf.reduce_all(tf.gather(mask, self.actions.mask_columns, axis=1), axis=2)
        return only(values, mask)

    def greedy_outputs(self, next_obs: Tensor, mask: Tensor = None) -> tuple[Tensor, Tensor]:
        """The target network's outputs [N, 1 or atoms] for the greedy action, and that action."""
        outputs = self.outputs(self.target_network, next_obs)
        chooser = self.outputs(self.policy, next_obs) if self.config.double else outputs
        values = self.only_allowed(self.expected(chooser), mask)
        action = tf.argmax(values, axis=1, output_type=tf.int32)
        return _pick(outputs, action), action

    def next_values(self, next_obs: Tensor, noise: Tensor) -> Tensors:
        return self.masked_values(next_obs, noise, None)

    def masked_values(self, next_obs: Tensor, noise: Tensor, mask: Tensor) -> Tensors:
        outputs, action = self.greedy_outputs(next_obs, mask)
        return {"values": self.expected(outputs)[:, None], "action": action}

    def target_distribution(self, batch: Tensors) -> Tensor:
        """C51's projected target [N, atoms]: target + γ·(Z' - E[Z']), where Z' is the next return.

        For an n-step target this is the paper's r + γ·Z'. It lets an episodic target serve as well.
        """
        support = self.support
        next_logits, _ = self.greedy_outputs(batch["next_obs"], batch.get(NEXT_MASK))
        next_probs = tf.nn.softmax(next_logits)
        centred = support - tf.reduce_sum(next_probs * support, axis=1, keepdims=True)
        returns = batch["target"] + batch["discount"][:, None] * centred
        returns = tf.clip_by_value(returns, support[0], support[-1])
        # Each return's probability is shared between the two atoms around it.
        atom_spacing = support[1] - support[0]
        distances = tf.abs(returns[:, None] - support[:, None]) / atom_spacing
        shares = tf.nn.relu(1 - distances)
        return tf.stop_gradient(tf.reduce_sum(shares * next_probs[:, None], axis=2))

    def action_gaps(self, batch: Tensors) -> Tensor:
        """max Q'(s, ·) - Q'(s, a) [N, 1]. Advantage learning takes α times this off the target."""
        values = self.expected(self.outputs(self.target_network, batch["obs"]))
        best = tf.reduce_max(self.only_allowed(values, batch.get(MASK)), axis=1, keepdims=True)
        return best - _pick(values[..., None], batch["action"])

    def td_losses(self, outputs: Tensor, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Each row's loss [N], squared or cross-entropy, and its TD error [N]."""
        if self.config.action_gap:
            batch = dict(batch)
            batch["target"] = batch["target"] - self.config.action_gap * self.action_gaps(batch)
        taken = _pick(outputs, batch["action"])
        errors = self.expected(taken) - batch["target"][:, 0]
        if not self.config.categorical:
            return tf.square(errors), errors
        target_probs = self.target_distribution(batch)
        return -tf.reduce_sum(target_probs * tf.nn.log_softmax(taken), axis=1), errors

    def forbidden_action_losses(self, outputs: Tensor, batch: Tensors) -> Tensor:
        """A hinge loss [N] that holds a state's never-allowed actions below the one that was taken.

        With it the policy also does well where it is given no mask. The taken action's value has a
        target to hold it. That of an untried action has none: it would sink with those that were
        pushed below it, and they would be pushed further, without end.
        """
        taken = tf.stop_gradient(self.expected(_pick(outputs, batch["action"])))[:, None]
        ceiling = taken - _MARGIN_SHARE * tf.abs(taken) - _MIN_MARGIN
        excess = tf.nn.relu(self.expected(outputs) - ceiling)
        return tf.reduce_sum(tf.where(batch["never"], tf.square(excess), 0.0), axis=1)

    def critic_loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        outputs = self.outputs(self.policy, batch["obs"], batch.get("noise"))
        losses, errors = self.td_losses(outputs, batch)
        if "never" in batch:
            losses += self.forbidden_action_losses(outputs, batch)
        return tf.reduce_mean(batch["weight"] * losses), tf.abs(errors)

    def losses(self) -> list[Loss]:
        return [Loss("critic", self.critic_loss, self.optimizer, also="policy")]

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        inputs = {}
        if self.config.noisy:
            inputs["noise"] = np.array([self.policy.noise(self.make.rng) for _ in range(count)])
        if MASK in batch and self.counts_states and not self.config.categorical:
            never = _never_allowed(batch, self.actions)
            inputs["never"] = never.reshape(count, -1, self.actions.size)
        if self.config.categorical:
            self._require_support(batch)
            one_step_discount = np.where(batch["terminated"], 0.0, self.make.agent.config.gamma)
            discount = batch.get("discount", one_step_discount)
            inputs["discount"] = discount.astype(np.float32).reshape(count, -1)
            inputs["next_obs"] = np.stack(np.split(self.make.encoder(batch["next_obs"]), count))
            if NEXT_MASK in batch:
                inputs[NEXT_MASK] = np.stack(np.split(allowed(batch[NEXT_MASK]), count))
        return inputs

    def _require_support(self, batch: Batch) -> None:
        """Refuse returns that lie outside the categorical support.

        A return that is low by exploration alone does no harm, so the targets decide the low end.
        """
        value_min = self.config.value_min
        value_max = self.config.value_max
        tolerance = 1e-3 * (value_max - value_min)
        lowest = np.quantile(batch["target"], 0.05)
        highest = batch["mc_return"].max()
        if lowest < value_min - tolerance or highest > value_max + tolerance:
            outside = highest if highest > value_max else lowest
            raise InputError(
                f"returns reach {outside:.4g}, and categorical would clip them to {value_min:g} "
                f"to {value_max:g}; train with a wider value_min and value_max"
            )

    def critique(self, obs: Tensor, action: Tensor) -> Tensors:
        return self.masked_critique(obs, action, None)

    def masked_critique(self, obs: Tensor, action: Tensor, mask: Tensor) -> Tensors:
        """Advantage learning widens each action's gap by 1 / (1 - α). `return` narrows it again."""
        values = self.expected(self.outputs(self.policy, obs))
        best = tf.reduce_max(self.only_allowed(values, mask), axis=1)
        value = _pick(values[..., None], action)[:, 0]
        return {
            "value": value,
            "return": value + self.config.action_gap * (best - value),
            "features": self.policy.features(obs),
        }

    def fitted_targets(self, obs: Tensor, action: Tensor, mask: Tensor = None) -> Tensors:
        """Q, with what advantage learning takes off a target put back."""
        value = self.expected(_pick(self.outputs(self.policy, obs), action))
        gaps = self.action_gaps({"obs": obs, "action": action, MASK: mask})
        return {"target": value + self.config.action_gap * gaps[:, 0]}


def _never_allowed(batch: Batch, actions: Choices) -> ndarray:
    """For each row, the actions [N, A] that all of the batch's rows of its state forbid."""
    states, state_of_row = np.unique(batch["obs"], return_inverse=True)
    ever_allowed = np.zeros((len(states), batch[MASK].shape[1]), bool)
    np.logical_or.at(ever_allowed, state_of_row, allowed(batch[MASK]))
    return ~actions.allowed(len(states), ever_allowed)[state_of_row]


def _pick(outputs: Tensor, action: Tensor) -> Tensor:
    """outputs[n, action[n]], as a sum, whose gradient is cheaper than a gather's."""
    return tf.reduce_sum(outputs * tf.one_hot(action, outputs.shape[1])[:, :, None], axis=1)

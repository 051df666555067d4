"""Behaviour cloning: Pomerleau (1989). A squared error for a Box, cross-entropy for Discrete."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.neural import NeuralAgent
from ecmem.agents.offline.config import OfflineConfig
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import Categorical
from ecmem.networks.encoders import ActionScale
from ecmem.networks.xla import Tensors


class BC(NeuralAgent):
    Config: ClassVar[type[AgentConfig]] = OfflineConfig
    needs_data = True
    needs_rewards = False

    def build(self) -> None:
        space = self.action_space
        self.choices = Categorical(space) if isinstance(space, spaces.Discrete) else None
        if not self.choices:
            self.scale = ActionScale(space)
        self.optimizer = Adam(self.make_networks(), self.config.learning_rate)
        self._round = self.fuse(lambda batch: self.optimizer.minimize(lambda: self.loss(batch)))

    def make_networks(self) -> list[Tensor]:
        self.policy_network = self.network(
            0, self.choices.outputs if self.choices else self.scale.size
        )
        return self.policy_network.variables

    def act(self, obs: Any, deterministic: bool = False) -> Any:
        if self.choices:
            return self.choices.act(self.policy_output(obs), None if deterministic else self.rng)
        action = np.tanh(self.policy_output(obs))
        noise = 0 if deterministic else self.config.exploration_noise * self.normal(len(action))
        return self.scale.from_unit(action + noise)

    def encode_actions(self, actions: ndarray) -> ndarray:
        return self.choices.encode(actions) if self.choices else self.scale.to_unit(actions)

    def loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        output = self.policy_network(batch["obs"])
        if self.choices:
            losses = -self.choices.log_prob(output, batch["action"])
        else:
            losses = tf.reduce_mean(tf.square(tf.tanh(output) - batch["action"]), axis=1)
        return tf.reduce_mean(losses), losses

    def more_inputs(self, rows: int) -> dict[str, ndarray]:
        return {}

    def run_round(self) -> dict[str, float]:
        self.absorb_observations()
        config = self.config
        batch = self.memory.sample(config.round_updates * config.batch_size)
        rows = {"obs": self.encoder(batch["obs"]), "action": self.encode_actions(batch["action"])}
        outcome = self.fit(
            self._round, rows | self.more_inputs(len(batch["id"])), config.batch_size
        )
        self.updates += config.round_updates
        return {"policy_loss": outcome.loss}

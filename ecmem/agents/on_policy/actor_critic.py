"""What on-policy agents share: a stochastic policy, a critic of states, and rounds of rollouts."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.neural import CHUNK_ROWS, NeuralAgent, NeuralConfig
from ecmem.batches import rows_of
from ecmem.errors import InputError
from ecmem.memory.graph import Batch
from ecmem.networks.adam import Adam
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.distributions import distribution_for
from ecmem.networks.xla import InChunks, Tensors
from ecmem.returns.advantages import gae
from ecmem.returns.rules import Steps
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class OnPolicyConfig(NeuralConfig):
    memory_size: int = changed(NeuralConfig, "memory_size", 100_000)
    learning_rate: float = changed(NeuralConfig, "learning_rate", 1e-3)
    hidden: tuple[int, ...] = changed(NeuralConfig, "hidden", (64, 64))
    warmup_steps: int = changed(NeuralConfig, "warmup_steps", 0)
    epochs: int = setting(1, "Passes over each rollout of train_every steps.", least=1)
    gae_lambda: float = setting(0.95, "λ of the advantages.", least=0, most=1)
    entropy_bonus: float = setting(0.0, "The weight of the policy's entropy.", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.train_every > self.memory_size:
            raise InputError(f"memory_size must hold a rollout of train_every={self.train_every}")

    @property
    def minibatch(self) -> int:
        return min(self.batch_size, self.train_every)

    @property
    def round_updates(self) -> int:
        return self.epochs * (self.train_every // self.minibatch)


class ActorCritic(NeuralAgent):
    """The critic's output is scaled by 1 / (1 - γ), or 100, so that it has the rewards' size."""

    Config: ClassVar[type[AgentConfig]] = OnPolicyConfig

    @abstractmethod
    def policy_loss(self, log_prob: Tensor, batch: Tensors) -> Tensor:
        """Each row's loss [B], given `advantage`, and the `log_prob` that the round began with."""

    def build(self) -> None:
        self.distribution = distribution_for(self.action_space)
        self.policy_network = self.network(0, self.distribution.outputs, "none")
        self.critic = self.network(0, 1, "none")
        self.optimizer = Adam(self.learnt_variables(), self.config.learning_rate)
        self._value_scale = 1 / max(1 - self.config.gamma, 0.01)
        self._round = self.fuse(self.update_networks)
        self._assess = InChunks(self.assess, min(self.config.train_every, CHUNK_ROWS), self._device)

    def learnt_variables(self) -> list[Tensor]:
        return self.policy_network.variables + self.critic.variables

    def act(self, obs: Any, deterministic: bool = False) -> Any:
        return self.distribution.act(self.policy_output(obs), None if deterministic else self.rng)

    def encode_actions(self, actions: ndarray) -> ndarray:
        return self.distribution.encode(actions)

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.distribution.log_prob(self.policy_network(obs), action)

    def assess(self, obs: Tensor, action: Tensor) -> Tensor:
        """V(s), log π(a|s), then the critic's features: [N, 2 + D]."""
        value, log_prob = self._value_scale * self.critic(obs), self.log_prob(obs, action)
        return tf.concat([value, log_prob[:, None], self.critic.features(obs)], axis=1)

    def advantages(self, steps: Steps, rows: Batch) -> tuple[ndarray, ndarray]:
        """The value targets and the advantages of rows with `value` and `next_value`."""
        options = self.config.gamma, self.config.gae_lambda
        advantages = gae(steps, rows["value"], rows["next_value"], *options)
        return rows["value"] + advantages, advantages

    def prepared(self, steps: Steps, rows: Batch) -> dict[str, ndarray]:
        """From rows of encoded `obs`, `action` and `next_obs` to those of updates."""
        now, after = (self._assess(rows[key], rows["action"]) for key in ("obs", "next_obs"))
        self.require_finite("a value", now)
        known = {"value": now[:, 0], "next_value": after[:, 0], "new_log_prob": now[:, 1]}
        targets, advantages = self.advantages(steps, rows | known)
        advantages = advantages - advantages.mean() * (len(advantages) > 1)
        advantages /= np.sqrt(np.mean(advantages**2)) + 1e-8
        inputs = {"obs": rows["obs"], "action": rows["action"], "log_prob": now[:, 1]}
        return inputs | {"target": targets.astype("f"), "advantage": advantages.astype("f")}

    def run_round(self) -> dict[str, float]:
        config = self.config
        rows = self.memory.get(self.memory.ids()[-config.train_every :])
        successors = np.where(rows["next_id"] < 0, -1, rows["next_id"] - rows["id"][0])
        rows |= {key: self.encoder(rows[key]) for key in ("obs", "next_obs")}
        rows["action"] = self.encode_actions(rows["action"])
        steps = Steps(rows["reward"], rows["terminated"], successors.astype(np.int32))
        inputs, used = (
            self.prepared(steps, rows),
            config.train_every // config.minibatch * config.minibatch,
        )
        order = [self.rng.permutation(config.train_every)[:used] for _ in range(config.epochs)]
        outcome = self.fit(self._round, rows_of(inputs, np.concatenate(order)), config.minibatch)
        self.updates += config.round_updates
        self.absorb_observations()  # only now, so that the rollout was judged as it was played
        return {"loss": outcome.loss, "target": float(inputs["target"].mean())}

    def update_networks(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        def loss() -> tuple[Tensor, Tensor]:
            output = self.policy_network(batch["obs"])
            policy = self.policy_loss(self.distribution.log_prob(output, batch["action"]), batch)
            entropy = self.config.entropy_bonus * self.distribution.entropy(output)
            errors = self.critic(batch["obs"])[:, 0] - batch["target"] / self._value_scale
            return tf.reduce_mean(policy - entropy + tf.square(errors)), tf.abs(errors)

        return self.optimizer.minimize(loss)

    def values(self, batch: Batch) -> ndarray:
        return self._assessed(batch)[:, 0]

    def embed(self, batch: Batch) -> ndarray:
        return self._assessed(batch)[:, 2:]

    def _assessed(self, batch: Batch) -> ndarray:
        return self._assess(self.encoder(batch["obs"]), self.encode_actions(batch["action"]))

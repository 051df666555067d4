"""The on-policy round: value the newest rollout, take its advantages, and pass over it."""

from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import COUNTABLE
from ecmem.core.batches import Batch, rows_of
from ecmem.core.errors import InputError, require_finite
from ecmem.core.masks import MASK, NEXT_MASK
from ecmem.core.settings import Settings
from ecmem.exploration.explorers import PolicyAlone
from ecmem.learning.algorithm import Algorithm, Tensor, Tensors
from ecmem.learning.config import LearnerConfig, OnPolicyConfig
from ecmem.learning.learner import CHUNK_ROWS, Learner, Metrics
from ecmem.memory.episodic import EpisodicMemory
from ecmem.networks.distributions import distribution_for, only
from ecmem.networks.layers import Layers
from ecmem.networks.xla import InChunks
from ecmem.policy.heads import CategoricalHead, ClippedGaussianHead
from ecmem.policy.network import PolicyDesign
from ecmem.returns.advantages import gae
from ecmem.returns.rules import Steps


class ActorCritic(Algorithm):
    """A stochastic policy, and a critic of states.

    The critic's output is scaled by 1 / (1 - γ), or 100, so that it has the rewards' size. A batch
    has `target`, `advantage`, and the `log_prob` that the round began with.
    """

    explorer = PolicyAlone
    learns_in_a_model: ClassVar[bool] = False  # its updates are then those of the model
    behaviour_columns: ClassVar[dict[str, Any]] = {}  # what it needs to learn from workers' steps

    policy: Layers
    agent: "OnPolicy"

    @classmethod
    def design_policy(
        cls, config: Settings, learner: LearnerConfig, action_space: spaces.Space
    ) -> PolicyDesign:
        if isinstance(action_space, COUNTABLE):
            return PolicyDesign(CategoricalHead(action_space), "none")
        head = ClippedGaussianHead(action_space)
        if head.codec.is_whole:
            raise InputError(
                f"this agent needs the very action that it drew, and {action_space} would round "
                "it; for whole numbers use em-td3 or em-sdqn"
            )
        return PolicyDesign(head, "none")

    def make_networks(self) -> None:
        self.agent = self.make.agent  # type: ignore[assignment]
        self.distribution = distribution_for(self.agent.action_space)
        self.actions = self.distribution.actions
        self.policy = self.make.designed_policy()
        self.critics = self.make.critics(1, 0, "none", key="critic")
        self.value_scale = 1 / max(1 - self.agent.config.gamma, 0.01)

    def build(self) -> None:
        self.make_networks()
        self.optimizer = self.make.optimizer("optimizer", [self.policy, *self.critics])

    def log_prob(self, obs: Tensor, action: Tensor, mask: Tensor = None) -> Tensor:
        return self.distribution.log_prob(only(self.policy(obs), mask), action)

    def critique(self, obs: Tensor, action: Tensor, mask: Tensor = None) -> Tensors:
        return {
            "value": self.value_scale * self.critics[0](obs)[:, 0],
            "features": self.critics[0].features(obs),
            "log_prob": self.log_prob(obs, action, mask),
        }

    def output(self, batch: Tensors) -> Tensor:
        """The policy network's output [B, outputs], with forbidden actions far below the rest."""
        return only(self.policy(batch["obs"]), batch.get(MASK))

    def value_errors(self, batch: Tensors) -> Tensor:
        """V(s) - target [B], on the critic's own scale."""
        return self.critics[0](batch["obs"])[:, 0] - batch["target"] / self.value_scale

    def advantages(self, steps: Steps, rows: Batch) -> tuple[ndarray, ndarray]:
        """The value targets [N] and the advantages [N] of rows with `value` and `next_value`."""
        config = self.agent.config
        advantages = gae(steps, rows["value"], rows["next_value"], config.gamma, config.gae_lambda)
        return rows["value"] + advantages, advantages

    def run_round(self) -> Metrics:
        return self.agent.learn_from_rollout()


class OnPolicy(Learner):
    Config = OnPolicyConfig
    lacks = ("exploration",)
    replays = False

    config: OnPolicyConfig
    algorithm: ActorCritic

    def run_round(self) -> Metrics:
        return self.algorithm.run_round()

    def learn_from_rollout(self) -> Metrics:
        """Make `epochs` passes over the newest `train_every` steps."""
        length = self.config.train_every
        rows = self.memory.get(self.memory.ids()[-length:])
        successors = np.where(rows["next_id"] < 0, -1, rows["next_id"] - rows["id"][0])
        rewards = self.parts.rewards(self.memory, rows)
        steps = Steps(rewards, rows["terminated"], successors.astype(np.int32))
        inputs = self.inputs_of(rows)
        encoded = {**rows, **inputs, "next_obs": self.encoder(rows["next_obs"])}
        inputs.update(self.with_advantages(steps, encoded))

        used = length // self.minibatch * self.minibatch
        order = [self.rng.permutation(length)[:used] for _ in range(self.config.epochs)]
        outcome = self.updater.fit(
            self.round, rows_of(inputs, np.concatenate(order)), self.minibatch
        )
        self.updates += self.round_updates
        self.update_statistics()  # only now, so that the rollout was judged as it was played
        return {"loss": outcome.loss, "target": float(inputs["target"].mean())}

    def with_advantages(self, steps: Steps, rows: Batch) -> dict[str, ndarray]:
        """The rows of updates, from linked steps with encoded `obs`, `action` and `next_obs`.

        They have the `target` of the critic, the standardised `advantage`, and today's `log_prob`.
        """
        masks = [rows[MASK]] if NEXT_MASK in rows else []
        now = self._assess(rows["obs"], rows["action"], *masks)
        after = self._assess(rows["next_obs"], rows["action"], *masks)
        require_finite("a value", np.c_[now["value"], now["log_prob"]])
        assessed = {
            **rows,
            "value": now["value"],
            "next_value": after["value"],
            "new_log_prob": now["log_prob"],
        }
        targets, advantages = self.algorithm.advantages(steps, assessed)
        if len(advantages) > 1:
            advantages = advantages - advantages.mean()
        advantages = advantages / (np.sqrt(np.mean(advantages**2)) + 1e-8)
        inputs = {
            "obs": rows["obs"],
            "action": rows["action"],
            "log_prob": now["log_prob"],
            "target": targets.astype(np.float32),
            "advantage": advantages.astype(np.float32),
        }
        if masks:
            inputs[MASK] = rows[MASK]
        return inputs

    def build(self) -> None:
        length = self.config.train_every
        if length > self.config.memory_size:
            raise InputError(f"memory_size must hold a rollout of train_every={length}")
        self.takes_workers = bool(self.algorithm.behaviour_columns)
        self.round = self.updater.fuse(self.algorithm.losses())
        self._assess = InChunks(self.algorithm.critique, min(length, CHUNK_ROWS), self.device)

    @property
    def kind_of_algorithm(self) -> type[ActorCritic]:
        assert self.recipe.algorithm
        return self.recipe.algorithm.kind

    @property
    def minibatch(self) -> int:
        return min(self.config.batch_size, self.config.train_every)

    @property
    def round_updates(self) -> int:
        if self.kind_of_algorithm.learns_in_a_model:
            return self.config.train_every
        return self.config.epochs * (self.config.train_every // self.minibatch)

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        """The worker's own `log_prob` of each action, and a flag that a worker took it."""
        rows = self.inputs_of(chunk.get(chunk.ids()))
        arguments = [rows[name] for name in ("obs", "action", MASK) if name in rows]
        columns = super().annotate(chunk)
        columns["log_prob"] = self._critique(*arguments)["log_prob"]
        columns["by_worker"] = np.ones(len(chunk), bool)
        return columns

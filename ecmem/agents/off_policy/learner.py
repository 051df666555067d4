"""What off-policy agents share: from which rows they learn, and toward which targets."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import AgentConfig
from ecmem.agents.neural import CHUNK_ROWS, NeuralAgent, NeuralConfig
from ecmem.agents.off_policy.targets import NStepTargets, Targets, Verdict
from ecmem.errors import InputError
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Batch
from ecmem.memory.hindsight import Hindsight
from ecmem.networks.backend import Tensor
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.xla import InChunks, Tensors
from ecmem.settings import Settings, setting

LEAST_PRIORITY = 1e-3


@dataclass(frozen=True)
class OffPolicyConfig(NeuralConfig):
    critic_norm: bool = setting(True, "Normalise the critics' hidden layers.")
    updates_per_step: float = setting(1.0, "Updates for each environment step.", above=0)
    tau: float = setting(0.01, "How far target networks move for each update.", above=0, most=1)
    prioritized: bool = setting(True, "Draw steps by the size of their last error.")
    priority_beta: float = setting(0.4, "The power of the importance weights.", least=0, most=1)
    hindsight: bool = setting(False, "In a goal environment, learn from goals that were achieved.")
    hindsight_share: float = setting(0.8, "The share of draws that get one.", least=0, most=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not math.isclose(self.round_updates, self.train_every * self.updates_per_step):
            raise InputError(
                f"train_every ({self.train_every}) times updates_per_step ({self.updates_per_step})"
                " must be a whole number of updates; try train_every="
                f"{Fraction(self.updates_per_step).limit_denominator(10**6).denominator}"
            )

    @property
    def round_updates(self) -> int:
        return round(self.train_every * self.updates_per_step)


class OffPolicyAgent(NeuralAgent):
    """In each round the targets of K batches are made at once, then K updates run in one call."""

    Config: ClassVar[type[AgentConfig]] = OffPolicyConfig
    Targets: ClassVar[type[Targets]] = NStepTargets
    takes_workers = True
    takes_hindsight = True
    draws_by_itself = False  # and so not from whichever memory it is handed

    policy_delay = 0  # 0: the policy is the critic, and has no update of its own
    followers: list[tuple[Perceptron, Perceptron]]  # each target network, with its leader
    hindsight: Hindsight | None = None

    def __init__(self, observation_space: Any, action_space: Any, **settings: Any) -> None:
        self.targets = self.Targets.pick(settings)
        super().__init__(observation_space, action_space, **settings)
        if self.config.hindsight and not (self.takes_hindsight and self.targets.draws_chains):
            raise InputError("hindsight needs n-step or windowed targets; use td3 or em-td3")
        self._round = self.fuse(
            self.update_critics,
            delayed=self.update_policy,
            delay=self.policy_delay,
            finish=self._finish_round,
        )
        rows = self.targets.rows_evaluated(self.config.round_updates * self.config.batch_size)
        self._evaluate = InChunks(self.evaluate_targets, rows, self._device)
        rows = min(CHUNK_ROWS, self.memory.capacity)  # a worker's copy holds just one chunk
        self._critique = InChunks(self.critique, rows, self._device)

    @abstractmethod
    def estimate(self, next_obs: Any, next_action: Any = None) -> Verdict:
        """As `targets.Critic`. It calls `evaluate_targets` through `self._evaluate`."""

    @abstractmethod
    def evaluate_targets(self, next_obs: Tensor, *more: Tensor) -> Tensor: ...

    @abstractmethod
    def critique(self, obs: Tensor, action: Tensor) -> Tensor:
        """The value of each row, then the features that it was computed from: [N, 1 + D]."""

    @abstractmethod
    def update_critics(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """A step on `obs`, `action`, `target` [B, 1 or 2] and `weight`: the loss, errors [B]."""

    def update_policy(self, batch: Tensors) -> Tensor:
        """One step after every `policy_delay` of the critics', returning the loss."""
        raise NotImplementedError("an agent that sets policy_delay needs update_policy")

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        """What else the `count` updates on those rows need, each [count, ...]."""
        return {}

    @classmethod
    def setting_classes(cls) -> list[type[Settings]]:
        return [cls.Config, cls.Targets]

    @property
    def settings(self) -> dict[str, Any]:
        return super().settings | self.targets.as_dict()

    def make_memory(self, **options: Any) -> EpisodicMemory:
        return super().make_memory(merge=self.targets.as_dict().get("merge"), **options)

    def attach(self, env: Any) -> None:
        if self.config.hindsight:
            self.hindsight = Hindsight(env, self.config.hindsight_share)

    def run_round(self) -> dict[str, float]:
        if self.config.hindsight and not self.hindsight:
            raise InputError("hindsight needs the environment's rewards; call agent.attach(env)")
        self.absorb_observations()
        credit = self.update_credit() if self.targets.redistribute else {}
        batch = self.draw(self.config.round_updates * self.config.batch_size)
        figures, errors = self.learn(batch)
        if self.config.prioritized:
            self.prioritize(batch, errors)
        return figures | credit

    def update_credit(self) -> dict[str, float]:
        """Refit the credit of whatever is drawn from, if that is due."""
        return self.memory.update_credit()

    def draw(self, rows: int) -> Batch:
        """The rows of a round, with their targets."""
        return self.draw_from(self.memory, rows)

    def draw_from(self, memory: Any, rows: int) -> Batch:
        options = self.config.prioritized, self.config.priority_beta, self.hindsight
        return self.targets.draw(memory, rows, self.estimate, *options)

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        """Set the priorities of rows that were just learnt from."""
        self.memory.update_priorities(batch["id"], errors + LEAST_PRIORITY)

    def learn(self, batch: Batch) -> tuple[dict[str, float], ndarray]:
        """Run an update for every `batch_size` rows; return figures, and each row's error."""
        size, rows = self.config.batch_size, len(batch["target"])
        inputs = {
            "obs": self.encoder(batch["obs"]),
            "action": self.encode_actions(batch["action"]),
            "target": batch["target"].astype(np.float32).reshape(rows, -1),
            "weight": (batch["weight"] / batch["weight"].mean()).astype(np.float32),
        }
        outcome = self.fit(self._round, inputs, size, **self.more_inputs(batch, rows // size))
        self.updates += rows // size
        figures = {"critic_loss": outcome.loss, "target": float(batch["target"].mean())}
        if outcome.delayed_loss is not None:
            figures["policy_loss"] = outcome.delayed_loss
        return figures, outcome.errors.ravel()

    def values(self, batch: Batch) -> ndarray:
        return self._critiqued(batch)[:, 0]

    def embed(self, batch: Batch) -> ndarray:
        return self._critiqued(batch)[:, 1:]

    def sweep(self) -> None:
        self.targets.sweep(self.memory, self.estimate)

    def reach(self) -> ndarray:
        return self.targets.reach(self.memory, self.estimate)

    def _finish_round(self, count: int) -> Tensor:
        # Nothing reads the target networks during a round, so they make its K moves as one.
        for follower, leader in self.followers:
            follower.follow(leader, 1 - (1 - self.config.tau) ** count)
        return self.policy_network.packed()

    def _critiqued(self, batch: Batch) -> ndarray:
        return self._critique(self.encoder(batch["obs"]), self.encode_actions(batch["action"]))

"""What off-policy agents share: when to learn, from which rows, and what to save."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import Agent, AgentConfig
from ecmem.agents.off_policy.targets import NStepTargets, Targets
from ecmem.errors import DivergenceError, InputError
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.fields import SpaceFields
from ecmem.memory.graph import Batch
from ecmem.networks.backend import Tensor, select_device, tf
from ecmem.networks.encoders import ObservationEncoder
from ecmem.networks.perceptron import Norm, NumpyPerceptron, Perceptron
from ecmem.networks.xla import Compiled, InChunks, Tensors, fused_updates
from ecmem.settings import Settings, setting

_CHUNK_ROWS = 1024
_LEAST_PRIORITY = 1e-3


@dataclass(frozen=True)
class OffPolicyConfig(AgentConfig):
    learning_rate: float = setting(2e-3, "Adam's step size.", above=0)
    batch_size: int = setting(128, "The rows of one update.", least=1)
    hidden: tuple[int, ...] = setting((256, 256), "The sizes of the hidden layers.", least=1)
    convolutions: bool = setting(True, "Read images through convolutional layers.")
    critic_norm: bool = setting(True, "Normalise the critics' hidden layers.")
    observation_norm: bool = setting(True, "Standardise observations by running statistics.")
    warmup_steps: int = setting(2500, "Random steps before learning starts.", least=0)
    train_every: int = setting(100, "Steps between rounds of updates.", least=1)
    updates_per_step: float = setting(1.0, "Updates for each environment step.", above=0)
    tau: float = setting(0.01, "How far target networks move for each update.", above=0, most=1)
    prioritized: bool = setting(True, "Draw steps by the size of their last error.")
    priority_beta: float = setting(0.4, "The power of the importance weights.", least=0, most=1)
    precision: str = setting(
        "float32", "The type of the hidden layers' products.", choices=("float32", "bfloat16")
    )
    device: str = setting("auto", "cpu, gpu, gpu:1 and so on; auto takes a GPU if there is one.")
    threads: int | None = setting(None, "TensorFlow's CPU threads; by default all cores.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden:
            raise InputError("hidden needs at least one layer, as in 256,256")
        if not math.isclose(self.round_updates, self.train_every * self.updates_per_step):
            raise InputError(
                f"train_every ({self.train_every}) times updates_per_step ({self.updates_per_step})"
                " must be a whole number of updates; try train_every="
                f"{Fraction(self.updates_per_step).limit_denominator(10**6).denominator}"
            )

    @property
    def round_updates(self) -> int:
        return round(self.train_every * self.updates_per_step)


class OffPolicyAgent(Agent):
    """Learns in rounds: the targets of K batches are made at once, then K updates run in one call.

    A subclass gives its networks and losses. Every attribute that has `variables`, or is a list of
    such, is saved under its name.
    """

    Config: ClassVar[type[AgentConfig]] = OffPolicyConfig
    Targets: ClassVar[type[Targets]] = NStepTargets

    policy_delay = 0  # 0: the policy is the critic, and has no update of its own
    policy_network: Perceptron
    followers: list[tuple[Perceptron, Perceptron]]  # each target network, with its leader

    def __init__(
        self, observation_space: Any, action_space: Any, *, seed: int = 0, **settings: Any
    ) -> None:
        self.targets = self.Targets.pick(settings)
        super().__init__(observation_space, action_space, seed=seed, **settings)
        self.encoder = ObservationEncoder(self.observation_space, self.config.convolutions)
        self._obs_fields = SpaceFields("obs", self.observation_space)
        self._absorbed = 0  # the encoder's statistics cover the ids below this
        self._device = select_device(self.config.device, self.config.threads)
        with tf.device(self._device):
            self.build()
        self._policy = NumpyPerceptron(self.policy_network)
        self._round = Compiled(self._fused_round, self._device)
        rows = self.targets.rows_evaluated(self.config.round_updates * self.config.batch_size)
        self._evaluate = InChunks(self.evaluate_targets, rows, self._device)
        self._critique = InChunks(self.critique, _CHUNK_ROWS, self._device)

    @abstractmethod
    def build(self) -> None:
        """Make the networks and optimizers, `policy_network` and `followers`."""

    @abstractmethod
    def encode_actions(self, actions: ndarray) -> ndarray:
        """The environment's actions as the networks take them."""

    @abstractmethod
    def estimate(self, next_obs: Any, next_action: Any = None) -> tuple[ndarray, ndarray | None]:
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
        return self.config.as_dict() | self.targets.as_dict()

    def make_memory(self, **options: Any) -> EpisodicMemory:
        return super().make_memory(merge=self.targets.as_dict().get("merge"), **options)

    def network(
        self, extra_inputs: int, outputs: int, norm: Norm, noisy: bool = False
    ) -> Perceptron:
        """A network of the configured size, whose input is an observation and then any extras."""
        sizes = (self.encoder.size + extra_inputs, *self.config.hidden, outputs)
        return Perceptron(sizes, norm, self.rng, self.config.precision, noisy, self.encoder.images)

    def policy_output(self, obs: Any, noise: ndarray | None = None) -> ndarray:
        """`policy_network` at one observation, computed in NumPy."""
        features = self.encoder(self._obs_fields.batch_of_one(obs))[0]
        return self._policy(
            features / np.float32(255) if features.dtype == "B" else features, noise
        )

    def update(self) -> dict[str, float]:
        config = self.config
        figures: dict[str, float] = {}
        rounds = (self.steps - config.warmup_steps) // config.train_every
        while self.updates < rounds * config.round_updates:
            self._absorb_observations()
            batch = self.draw(config.round_updates * config.batch_size)
            figures, errors = self.learn(batch)
            if config.prioritized:
                priorities = self.priorities(batch, errors) + _LEAST_PRIORITY
                self.memory.update_priorities(batch["id"], priorities)
        return figures

    def draw(self, rows: int) -> Batch:
        """The rows of a round, with their targets."""
        options = self.config.prioritized, self.config.priority_beta
        return self.targets.draw(self.memory, rows, self.estimate, *options)

    def priorities(self, batch: Batch, errors: ndarray) -> ndarray:
        """The priorities of rows that were just learnt from."""
        return errors

    def learn(self, batch: Batch) -> tuple[dict[str, float], ndarray]:
        """Run an update for every `batch_size` rows; return figures, and each row's error."""
        config, rows = self.config, len(batch["target"])
        count, phase = rows // config.batch_size, self.updates % (self.policy_delay or 1)
        inputs = {
            "obs": self.encoder(batch["obs"]),
            "action": self.encode_actions(batch["action"]),
            "target": batch["target"].astype(np.float32).reshape(rows, -1),
            "weight": (batch["weight"] / batch["weight"].mean()).astype(np.float32),
        }
        batches = {k: v.reshape(count, config.batch_size, *v.shape[1:]) for k, v in inputs.items()}
        batches |= self.more_inputs(batch, count)
        losses, errors, weights = self._round(batches | {"phase": np.array(phase, np.int32)})
        self.require_finite("a loss", losses)
        self.require_finite("a weight of the policy", weights)
        self._policy.weights[:] = weights
        self.updates += count
        figures = {"critic_loss": float(losses[0]) / count, "target": float(batch["target"].mean())}
        if self.policy_delay and (policy_updates := (phase + count) // self.policy_delay):
            figures["policy_loss"] = float(losses[1]) / policy_updates
        return figures, errors.ravel()

    def require_finite(self, what: str, values: ndarray) -> None:
        if not np.isfinite(values).all():
            raise DivergenceError(
                f"{what} is NaN or infinite at step {self.steps}; "
                "lower learning_rate, or scale the rewards and observations down"
            )

    def values(self, batch: Batch) -> ndarray:
        return self._critiqued(batch)[:, 0]

    def embed(self, batch: Batch) -> ndarray:
        return self._critiqued(batch)[:, 1:]

    def sweep(self) -> None:
        self.targets.sweep(self.memory, self.estimate)

    def reach(self) -> ndarray:
        return self.targets.reach(self.memory, self.estimate)

    def state_dict(self) -> dict[str, Any]:
        weights = {
            name: np.asarray(variable.numpy()) for name, variable in self._variables().items()
        }
        for name, values in weights.items():
            self.require_finite(name, values)
        encoder = {"encoder": self.encoder.state_dict(), "absorbed": self._absorbed}
        return super().state_dict() | encoder | {"weights": weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        variables, weights = self._variables(), state["weights"]
        for name in variables.keys() | weights.keys():
            saved = weights[name].shape if name in weights else None
            wanted = tuple(variables[name].shape) if name in variables else None
            if saved != wanted:
                raise InputError(f"{name} was saved with shape {saved}; the settings give {wanted}")
        super().load_state_dict(state)
        self.encoder.load_state_dict(state["encoder"])
        self._absorbed = state["absorbed"]
        for name, variable in variables.items():
            variable.assign(weights[name])
        self._policy = NumpyPerceptron(self.policy_network)

    def _fused_round(self, batches: Tensors) -> list[Tensor]:
        config, phase = self.config, batches.pop("phase")
        critic_loss, policy_loss, errors = fused_updates(
            self.update_critics, self.update_policy, self.policy_delay, batches, phase
        )
        # Nothing reads the target networks during a round, so they make its K moves as one.
        for follower, leader in self.followers:
            follower.follow(leader, 1 - (1 - config.tau) ** errors.shape[0])
        return [tf.stack([critic_loss, policy_loss]), errors, self.policy_network.packed()]

    def _critiqued(self, batch: Batch) -> ndarray:
        return self._critique(self.encoder(batch["obs"]), self.encode_actions(batch["action"]))

    def _absorb_observations(self) -> None:
        store = self.memory._store
        if self.config.observation_norm and self.encoder.learns:
            for first in range(max(self._absorbed, store.first_id), store.next_id, _CHUNK_ROWS):
                ids = np.arange(first, min(first + _CHUNK_ROWS, store.next_id))
                self.encoder.absorb(self.memory.get(ids)["obs"])
            self._absorbed = store.next_id

    def _variables(self) -> dict[str, Tensor]:
        variables: dict[str, Tensor] = {}
        for name, value in vars(self).items():
            parts = value if isinstance(value, list) else [value]
            found = [variable for part in parts for variable in getattr(part, "variables", ())]
            variables |= {f"{name}/{index}": variable for index, variable in enumerate(found)}
        return variables

"""What agents with networks share: when to learn, how to act cheaply, and what to save."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.agents.agent import Agent, AgentConfig
from ecmem.errors import DivergenceError, InputError
from ecmem.machine import usable_ram
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.fields import SpaceFields
from ecmem.networks.backend import Tensor, select_device, tf
from ecmem.networks.encoders import ObservationEncoder
from ecmem.networks.perceptron import Norm, NumpyPerceptron, Perceptron
from ecmem.networks.xla import Fused, Outcome, Tensors
from ecmem.settings import setting

CHUNK_ROWS = 1024


@dataclass(frozen=True)
class NeuralConfig(AgentConfig):
    learning_rate: float = setting(2e-3, "Adam's step size.", above=0)
    batch_size: int = setting(128, "The rows of one update.", least=1)
    hidden: tuple[int, ...] = setting((256, 256), "The sizes of the hidden layers.", least=1)
    convolutions: bool = setting(True, "Read images through convolutional layers.")
    channels_first: bool = setting(True, "Know a stack of channels-first images by its shape.")
    observation_norm: bool = setting(True, "Standardise observations by running statistics.")
    warmup_steps: int = setting(2500, "Random steps before learning starts.", least=0)
    train_every: int = setting(100, "Steps between rounds of updates.", least=1)
    precision: str = setting(
        "float32", "The type of the hidden layers' products.", choices=("float32", "bfloat16")
    )
    device: str = setting("auto", "cpu, gpu, gpu:1 and so on; auto takes a GPU if there is one.")
    threads: int | None = setting(
        None, "TensorFlow's CPU threads; by default all cores.", least=1, most=4096
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.hidden:
            raise InputError("hidden needs at least one layer, as in 256,256")

    @property
    def round_updates(self) -> int:
        return self.train_every


class NeuralAgent(Agent):
    """Learns in rounds, each of which is a few compiled calls of many updates.

    A subclass gives its networks and losses. Every attribute that has `variables`, or is a list of
    such, is saved under its name.
    """

    Config: ClassVar[type[AgentConfig]] = NeuralConfig

    policy_network: Perceptron  # which a planner can do without

    def __init__(self, observation_space: Any, action_space: Any, **settings: Any) -> None:
        super().__init__(observation_space, action_space, **settings)
        self.encoder = ObservationEncoder(
            self.observation_space, self.config.convolutions, self.config.channels_first
        )
        self._obs_fields = SpaceFields("obs", self.observation_space)
        self._absorbed = 0  # the encoder's statistics cover the ids below this
        self._updates_ahead = 0  # of the schedule, since that was changed
        self._require_room()
        self._device = select_device(self.config.device, self.config.threads)
        with tf.device(self._device):
            self.build()
        self._copy_policy()

    @abstractmethod
    def build(self) -> None:
        """Make the networks and optimizers, `policy_network` among them."""

    @abstractmethod
    def encode_actions(self, actions: ndarray) -> ndarray:
        """The environment's actions as the networks take them."""

    @abstractmethod
    def run_round(self) -> dict[str, float]:
        """Make `round_updates` updates, and return figures about them."""

    def network(
        self, extra_inputs: int, outputs: int, norm: Norm = "rms", noisy: bool = False
    ) -> Perceptron:
        """A network of the configured size, whose input is an observation and then any extras."""
        sizes = (self.encoder.size + extra_inputs, *self.config.hidden, outputs)
        return Perceptron(sizes, norm, self.rng, self.config.precision, noisy, self.encoder.images)

    def fuse(self, update: Callable[[Tensors], tuple[Tensor, Tensor]], **options: Any) -> Fused:
        """`update`, ready for `fit`, after which the agent acts by the new `policy_network`."""
        options.setdefault("finish", lambda count: self.policy_network.packed())
        return Fused(update, self._device, **options)

    def fit(self, fused: Fused, rows: dict[str, ndarray], size: int, **more: ndarray) -> Outcome:
        """An update for every `size` of the rows. Each of `more` has an entry for each update."""
        batches = {name: x.reshape(-1, size, *x.shape[1:]) for name, x in rows.items()}
        outcome = fused(batches | more, self.updates)
        self.require_finite("a loss", np.array([outcome.loss, outcome.delayed_loss or 0]))
        if outcome.finished is not None:
            self.require_finite("a weight of the policy", outcome.finished)
            self._policy.weights[:] = outcome.finished
        return outcome

    def normal(self, *shape: int) -> ndarray:
        return self.rng.standard_normal(shape, np.float32)

    def features(self, obs: Any) -> ndarray:
        """One observation, encoded: [1, D]."""
        return self.encoder(self._obs_fields.batch_of_one(obs))

    def policy_output(self, obs: Any, noise: Any = None, extra: ndarray | None = None) -> ndarray:
        """`policy_network` at one observation, computed in NumPy."""
        features = self.features(obs)[0]
        features = features / np.float32(255) if features.dtype == "B" else features
        return self._policy(features if extra is None else np.r_[features, extra], noise)

    @property
    def warming_up(self) -> bool:
        return self.steps < self.config.warmup_steps

    def updates_due(self) -> int:
        rounds = (self.steps - self.config.warmup_steps) // self.config.train_every
        return max(rounds, 0) * self.config.round_updates

    def adopt_settings(self) -> None:
        self._updates_ahead = self.updates - self.updates_due()

    def update(self) -> dict[str, float]:
        figures: dict[str, float] = {}
        while self.updates < self.updates_due() + self._updates_ahead:
            figures = self.run_round()
        return figures

    def absorb_observations(self) -> None:
        """Bring the encoder's statistics up to date with the memory."""
        self.absorb(self.memory, self._absorbed)
        self._absorbed = self.memory._store.next_id

    def absorb(self, memory: EpisodicMemory, first_id: int = 0) -> None:
        store = memory._store
        if self.config.observation_norm and self.encoder.learns:
            for first in range(max(first_id, store.first_id), store.next_id, CHUNK_ROWS):
                ids = np.arange(first, min(first + CHUNK_ROWS, store.next_id))
                self.encoder.absorb(memory.get(ids)["obs"])

    def absorb_batch(self, obs: Any) -> None:
        if self.config.observation_norm and self.encoder.learns:
            self.encoder.absorb(obs)

    def require_finite(self, what: str, values: ndarray) -> None:
        if not np.isfinite(values).all():
            raise DivergenceError(
                f"{what} is NaN or infinite at step {self.steps}; "
                "lower learning_rate, or scale the rewards and observations down"
            )

    def state_dict(self) -> dict[str, Any]:
        own = {"encoder": self.encoder.state_dict(), "absorbed": self._absorbed}
        own["updates_ahead"] = self._updates_ahead
        return super().state_dict() | own | {"weights": self._weights(self._variables())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        variables, weights = self._variables(), state["weights"]
        for name in variables.keys() | weights.keys():
            saved = weights[name].shape if name in weights else None
            wanted = tuple(variables[name].shape) if name in variables else None
            if saved != wanted:
                raise InputError(f"{name} was saved with shape {saved}; the settings give {wanted}")
        super().load_state_dict(state)
        self._absorbed, self._updates_ahead = state["absorbed"], state.get("updates_ahead", 0)
        self.load_acting_state(state)

    def acting_state(self) -> dict[str, Any]:
        networks = {k: v for k, v in self._variables().items() if "optimizer" not in k}
        return {"encoder": self.encoder.state_dict(), "weights": self._weights(networks)}

    def load_acting_state(self, state: dict[str, Any]) -> None:
        self.encoder.load_state_dict(state["encoder"])
        variables = self._variables()
        for name, values in state["weights"].items():
            variables[name].assign(values)
        self._copy_policy()

    def _require_room(self) -> None:
        config, width = self.config, self.encoder.size
        weights = sum(a * b for a, b in itertools.pairwise((width, *config.hidden)))
        rows = config.batch_size * (config.round_updates + 1)
        for size, names in [
            (16 * weights, "hidden"),
            (rows * (width + 100), "batch_size, train_every or updates_per_step"),
        ]:
            if size > usable_ram():
                raise InputError(f"this needs over {size / 1e9:,.0f} GB of RAM; lower {names}")

    def _copy_policy(self) -> None:
        if hasattr(self, "policy_network"):
            self._policy = NumpyPerceptron(self.policy_network)

    def _weights(self, variables: Mapping[str, Tensor]) -> dict[str, ndarray]:
        weights = {name: np.asarray(variable.numpy()) for name, variable in variables.items()}
        for name, values in weights.items():
            self.require_finite(name, values)
        return weights

    def _variables(self) -> dict[str, Tensor]:
        variables: dict[str, Tensor] = {}
        for name, value in vars(self).items():
            parts = value if isinstance(value, list) else [value]
            found = [variable for part in parts for variable in getattr(part, "variables", ())]
            variables |= {f"{name}/{index}": variable for index, variable in enumerate(found)}
        return variables

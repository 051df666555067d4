"""Making an algorithm's networks and optimizers as the settings ask, and keeping them by key."""

import json
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy import ndarray

from ecmem.envs.chance import GlobalGenerators
from ecmem.errors import InputError
from ecmem.learners.agent import AgentConfig
from ecmem.learners.recipe import Recipe
from ecmem.networks.backend import Tensor, select_device, tf
from ecmem.networks.layers import Layers, UsersNetwork, tf_variables
from ecmem.networks.optimizers import Adam, Minimizer
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.networks.xla import Likeness
from ecmem.parts.naming import as_named, load_function, require_members
from ecmem.parts.protocols import HasVariables
from ecmem.settings import UNSAVED, convert, setting
from ecmem.spaces.descriptions import describe
from ecmem.spaces.encoders import ObservationEncoder

Kept = TypeVar("Kept", bound=HasVariables | Sequence[HasVariables])

_COMPILED_PARTS = ("critic_network", "policy_network", "optimizer", "extra_losses")
_OTHER_PARTS = ("learning_rate", "exploration", "relabel", "annotate")
# Compiled code meets these only as its inputs, or as their shapes.
_NOT_COMPILED = {
    *_OTHER_PARTS,
    *("memory_size", "memory_dir", "warmup_steps", "observation_norm", "offline_steps"),
    *("prioritized", "priority_alpha", "priority_beta", "hindsight", "hindsight_share", "novelty"),
    *("redistribute", "n_step", "target_rule", "horizon", "blend", "rise", "floor", "window"),
    *("trace_width", "watkins", "merge", "exploration_noise", "epsilon", "epsilon_steps"),
}


@dataclass(frozen=True)
class LearnerConfig(AgentConfig):
    learning_rate: Any = setting(2e-3, "The step size, or a schedule: f(updates).", above=0)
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
    critic_network: Any = setting(None, "A part: f(inputs, outputs), giving a network.")
    policy_network: Any = setting(None, "A part: f(inputs, outputs), giving a network.")
    optimizer: Any = setting(None, "A part: f(learning_rate); or adam, adamw, rmsprop or sgd.")
    max_grad_norm: float | None = setting(None, "Clip each gradient to this norm.", above=0)
    extra_losses: dict[str, Any] = setting({}, "Parts: f(networks, batch), as critic or policy.")
    exploration: Any = setting(None, "A part: f(action, obs, step, rng); or greedy.")
    relabel: Any = setting(None, "A part: f(memory, batch), giving the rewards to learn from.")
    annotate: Any = setting(None, "A part: f(agent, steps), giving extra columns to store.")

    def __post_init__(self) -> None:
        rate = self.learning_rate
        if not (callable(rate) or ":" in str(rate) or rate == UNSAVED):
            object.__setattr__(self, "learning_rate", convert("learning_rate", rate, float))
        super().__post_init__()
        for name in (*_COMPILED_PARTS, *_OTHER_PARTS):
            object.__setattr__(self, name, as_named(getattr(self, name)))
        if not self.hidden:
            raise InputError("hidden needs at least one layer, as in 256,256")


class Host(Protocol):
    """What an algorithm may read of its learner."""

    config: LearnerConfig
    observation_space: Any
    action_space: Any
    rng: np.random.Generator
    steps: int
    warm_started: bool
    updates: int

    @property
    def warming_up(self) -> bool: ...

    @property
    def settings(self) -> dict[str, Any]: ...


class NetworkMaker:
    """An algorithm's `self.make`.

    Attributes:
        agent: the learner, for its spaces, `config` and `steps`.
        encoder: turns a batch of observations into the networks' input, of width `encoder.size`.
    """

    def __init__(self, agent: Host, seed: int) -> None:
        config = agent.config
        self.agent = agent
        self.encoder = ObservationEncoder(
            agent.observation_space, config.convolutions, config.channels_first
        )
        self.device = select_device(config.device, config.threads)
        self.followers: list[tuple[Layers, Layers]] = []  # each target network, with its leader
        self.architectures: dict[str, Any] = {}  # of Keras models that have no name to be found by
        self._kept: dict[str, list[Any]] = {}
        self._seed, self._generators = seed, GlobalGenerators(seed)
        self._unused = {"critic_network", "policy_network"}
        self._optimizer = load_function("optimizer", config.optimizer, "learning_rate", _OPTIMIZERS)
        self.schedule, first = None, config.learning_rate
        if not isinstance(config.learning_rate, float):
            self.schedule = load_function("learning_rate", config.learning_rate, "updates")
            first = self.rates(0, 1)[0] if self.schedule else 0.0
        with tf.device(self.device):  # a variable, so that compiled code serves any rate
            self.rate = tf.Variable(first)

    @property
    def rng(self) -> np.random.Generator:
        """The agent's one generator."""
        return self.agent.rng

    def normal(self, *shape: int) -> ndarray:
        """Standard normal float32 noise."""
        return self.rng.standard_normal(shape, np.float32)

    def policy(
        self, outputs: int, norm: Norm = "rms", extra_inputs: int = 0, noisy: bool = False
    ) -> Layers:
        """The policy's network. Its input is an observation, and then any extras."""
        network = self._network("policy_network", extra_inputs, outputs, norm, noisy)
        return self.keep("policy_network", network)

    def critics(
        self, count: int, extra_inputs: int, norm: Norm = "rms", key: str = "critics"
    ) -> list[Layers]:
        """Networks of one output each."""
        each = [self._network("critic_network", extra_inputs, 1, norm) for _ in range(count)]
        return self.keep(key, each)

    def action_values(self, outputs: int, norm: Norm, noisy: bool) -> Layers:
        """A network that is both the critic and the policy, and so is made by either setting."""
        part = "critic_network" if self.agent.config.critic_network else "policy_network"
        return self.keep("policy_network", self._network(part, 0, outputs, norm, noisy))

    def network(
        self, extra_inputs: int, outputs: int, norm: Norm = "rms", noisy: bool = False
    ) -> Perceptron:
        """Any other network, of the configured size. Pass it to `keep`."""
        config = self.agent.config
        sizes = (self.encoder.size + extra_inputs, *config.hidden, outputs)
        return Perceptron(sizes, norm, self.rng, config.precision, noisy, self.encoder.images)

    def targets(self, key: str, leaders: Sequence[Layers]) -> list[Layers]:
        """Target networks, which move `tau` of the way to their leaders for each update."""
        copies = [leader.clone() for leader in leaders]
        self.followers += zip(copies, leaders, strict=True)
        return self.keep(key, copies)

    def optimizer(self, key: str, networks: Sequence[Any]) -> Minimizer:
        """One that learns those networks, as the settings ask. End its key in "optimizer"."""
        rate = self.agent.config.learning_rate
        rate = rate if self._optimizer and isinstance(rate, float) else self.rate.read_value
        optimizer = (self._optimizer or Adam)(rate)
        require_members("optimizer", optimizer, ("build", "apply_gradients"))
        parameters = [variable for network in networks for variable in network.trainable]
        return self.keep(key, Minimizer(optimizer, parameters, self.agent.config.max_grad_norm))

    def keep(self, key: str, saved: Kept) -> Kept:
        """Save the `variables` of that, or of each of those, in checkpoints."""
        self._kept[key] = list(saved) if isinstance(saved, list) else [saved]
        return saved

    def variables(self) -> dict[str, Tensor]:
        """All that are kept, as KEY/INDEX."""
        named: dict[str, Tensor] = {}
        for key, parts in self._kept.items():
            found = tf_variables(variable for part in parts for variable in part.variables)
            named |= {f"{key}/{index}": variable for index, variable in enumerate(found)}
        return named

    def likeness(self, recipe: Recipe, function: str) -> Likeness | None:
        """Of that function of a built-in agent, unless a user's class or part goes into it."""
        agent, kinds = self.agent, filter(None, recipe)
        settings = {k: v for k, v in agent.settings.items() if k not in _NOT_COMPILED}
        if not all(map(is_built_in, kinds)) or any(map(settings.get, _COMPILED_PARTS)):
            return None
        both = pickle.dumps([describe(x) for x in (agent.observation_space, agent.action_space)])
        key: Any = recipe, function, repr(settings), both
        return Likeness(key, lambda: self.variables() | {"rate": self.rate})

    def rates(self, first: int, count: int) -> ndarray:
        """The schedule's learning rates for so many updates from that one."""
        assert self.schedule
        try:
            rates = np.array([float(self.schedule(first + i)) for i in range(count)], np.float32)
        except TypeError as error:
            raise InputError(f"learning_rate's schedule must give a number ({error})") from error
        if not np.all(np.isfinite(rates) & (rates >= 0)):
            raise InputError(f"learning_rate's schedule gave {rates.min()} from update {first} on")
        return rates

    def require_all_used(self) -> None:
        for name in sorted(self._unused):
            if getattr(self.agent.config, name):
                raise InputError(f"this agent has no {name} of its own; leave it out")

    def _network(
        self, part: str, extra_inputs: int, outputs: int, norm: Norm, noisy: bool = False
    ) -> Layers:
        self._unused.discard(part)
        value = getattr(self.agent.config, part)
        if value == UNSAVED:
            raise InputError(f"{part} could not be saved; in Python, pass it again")
        factory = load_function(part, value, "inputs, outputs", {"mlp": None})
        if factory is None:
            return self.network(extra_inputs, outputs, norm, noisy)
        if noisy:
            raise InputError(f"noisy layers are ecmem's own; leave {part} or the noise out")
        inputs = self.encoder.size + extra_inputs
        network = UsersNetwork(partial(self._checked, part, factory, inputs, outputs))
        if callable(value) and isinstance(network.model, tf.keras.Model):
            self.architectures[part] = _architecture(network.model)
        return network

    def _checked(self, part: str, factory: Callable[..., Any], inputs: int, outputs: int) -> Any:
        self._seed += 1
        tf.random.set_seed(self._seed)
        _ = tf.keras.Model  # loading Keras draws from `random`, so that comes first
        with self._generators:  # Keras seeds its initializers from `random`
            model = factory(inputs, outputs)
            require_members(part, model, ("__call__", "variables"))
            try:
                shape = tuple(model(tf.zeros((2, inputs))).shape)
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                raise InputError(f"{part} cannot take {inputs} inputs: {error!s:.200}") from error
        if shape != (2, outputs) or not model.variables:
            fault = "has no variables" if shape == (2, outputs) else f"gives shape {shape}"
            raise InputError(f"{part} {fault}, and must learn to give {(2, outputs)} for 2 rows")
        return model


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("ecmem.")


def from_architectures(stored: Mapping[str, str | None]) -> dict[str, Callable[[int, int], Any]]:
    """The settings that make those Keras models again."""

    def rebuild(part: str, text: str, inputs: int, outputs: int) -> Any:
        try:
            return tf.keras.models.model_from_json(text)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{part} has layers of its own, and could not be saved; in Python, pass it again"
            ) from error

    return {part: partial(rebuild, part, text) for part, text in stored.items() if text}


def _architecture(model: Any) -> str | None:
    try:
        return json.dumps(json.loads(model.to_json()))
    except (NotImplementedError, TypeError, ValueError):
        return None


def _keras_optimizer(name: str, learning_rate: Any) -> Any:
    return getattr(tf.keras.optimizers, name)(learning_rate)


_OPTIMIZERS: dict[str, Any] = {"adam": Adam} | {
    name.lower(): partial(_keras_optimizer, name) for name in ("AdamW", "RMSprop", "SGD")
}

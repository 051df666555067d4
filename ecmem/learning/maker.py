"""Making an algorithm's networks and optimizers as the settings ask, and keeping them by key."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.encoders import ObservationEncoder
from ecmem.core.errors import InputError
from ecmem.core.naming import load_function, require_members
from ecmem.core.settings import UNSAVED
from ecmem.envs.chance import GlobalGenerators
from ecmem.learning.config import LearnerConfig, OffPolicyConfig
from ecmem.learning.protocols import HasVariables, Network, Optimizer
from ecmem.memory.episodic import EpisodicMemory
from ecmem.networks.backend import Tensor, select_device, tf
from ecmem.networks.layers import Layers, tf_variables
from ecmem.networks.optimizers import Adam, Minimizer
from ecmem.networks.perceptron import Perceptron
from ecmem.networks.users_network import UsersNetwork, architecture_of
from ecmem.policy.network import PolicyDesign
from ecmem.policy.perceptron import Norm

POLICY = "policy_network"  # the key that the policy's weights are saved under
_CRITIC = "critic_network"

Found = TypeVar("Found")
Kept = TypeVar("Kept", bound=HasVariables | Sequence[HasVariables])


class Host(Protocol):
    """What an algorithm may read of its learner."""

    config: LearnerConfig
    observation_space: spaces.Space
    action_space: spaces.Space
    memory: EpisodicMemory
    rng: np.random.Generator
    steps: int
    updates: int

    @property
    def warming_up(self) -> bool: ...

    @property
    def warm_started(self) -> bool: ...


class TargetPair(NamedTuple):
    target: Layers
    online: Layers


class NetworkMaker:
    """An algorithm's `self.make`.

    Attributes:
        agent: the learner, for its spaces, `config` and `steps`.
        encoder: turns a batch of observations into the networks' input, of width `encoder.size`.
        design: what the algorithm's `design_policy` gave.
        target_pairs: each target network, with the online one that it is moved toward.
        architectures: by setting, the description of a Keras model that has no name to be found by.
        wait: returns once any updates that run beside the acting have ended.
    """

    def __init__(self, agent: Host, seed: int) -> None:
        config = agent.config
        self.agent = agent
        self.encoder = ObservationEncoder(agent.observation_space, config.convolutions)
        self.device = select_device(config.device, config.threads)
        self.design: PolicyDesign | None = None
        self.target_pairs: list[TargetPair] = []
        self.architectures: dict[str, str | None] = {}
        self.wait: Callable[[], None] = lambda: None
        self._kept: dict[str, list[Any]] = {}
        self._seed = seed
        self._generators = GlobalGenerators(seed)
        self._users_networks = {_CRITIC: config.critic_network, POLICY: config.policy_network}
        self._unused = {name for name, value in self._users_networks.items() if value}
        self._optimizer = load_function("optimizer", config.optimizer, "learning_rate", _OPTIMIZERS)

        self.schedule = None
        first_rate = config.learning_rate
        if not isinstance(config.learning_rate, float):
            self.schedule = load_function("learning_rate", config.learning_rate, "updates")
            first_rate = self.rates(0, 1)[0] if self.schedule else 0.0
        elif isinstance(config, OffPolicyConfig) and config.anneal_after and not config.optimizer:
            self.schedule = lambda _: config.learning_rate * config.annealed_share(agent.steps)
        with tf.device(self.device):  # a variable, so that a schedule can set it
            self.rate = tf.Variable(first_rate)

    @property
    def rng(self) -> np.random.Generator:
        """The agent's one generator."""
        return self.agent.rng

    def read_rate(self) -> Tensor:
        """The learning rate, for an optimizer to call as its update is traced."""
        return self.rate.read_value()

    @contextmanager
    def rate_in(self, variable: Tensor) -> Iterator[None]:
        """Updates that are traced within the block keep their learning rate in that variable."""
        usual = self.rate
        self.rate = variable
        try:
            yield
        finally:
            self.rate = usual

    def normal(self, *shape: int) -> ndarray:
        """Standard normal float32 noise of that shape."""
        return self.rng.standard_normal(shape, np.float32)

    def policy(
        self, outputs: int, norm: Norm = "rms", extra_inputs: int = 0, noisy: bool = False
    ) -> Layers:
        """The policy's network. Its input is an observation, and then any extras."""
        return self.keep(POLICY, self._network(POLICY, extra_inputs, outputs, norm, noisy))

    def designed_policy(self, is_critic: bool = False) -> Layers:
        """The network of the algorithm's `design_policy`.

        One that `is_critic` too, as DQN's is, may be given by the user as either of the two.
        """
        design = self.design
        assert design, "the algorithm has no design_policy"
        setting = _CRITIC if is_critic and self._users_networks[_CRITIC] else POLICY
        outputs = design.head.outputs
        network = self._network(setting, design.latents, outputs, design.norm, design.noisy)
        return self.keep(POLICY, network)

    def policy_with_head_weights(self) -> Perceptron:
        """The network of a `design_policy` whose head has weights. It is always a built-in one."""
        assert self.design, "the algorithm has no design_policy"
        if self._unused:
            raise InputError(
                f"this agent's layers are ecmem's own; leave {min(self._unused)} out, or use em-dqn"
            )
        config = self.agent.config
        like = self.design.architecture(self.encoder, config.hidden)
        network = Perceptron(
            like.sizes, like.norm, self.rng, config.precision, images=like.images, head=like.head
        )
        return self.keep(POLICY, network)

    def critics(
        self, count: int, extra_inputs: int, norm: Norm = "rms", key: str = "critics"
    ) -> list[Layers]:
        """So many networks of one output each. Their input is an observation, and the extras."""
        return self.keep(key, [self._network(_CRITIC, extra_inputs, 1, norm) for _ in range(count)])

    def network(
        self, extra_inputs: int, outputs: int, norm: Norm = "rms", noisy: bool = False
    ) -> Perceptron:
        """Any other network, of the configured size. Pass it to `keep`."""
        config = self.agent.config
        sizes = (self.encoder.size + extra_inputs, *config.hidden, outputs)
        return Perceptron(sizes, norm, self.rng, config.precision, noisy, self.encoder.images)

    def targets(self, key: str, networks: Sequence[Layers]) -> list[Layers]:
        """Target networks, which move `tau` of the way to those networks for each update."""
        pairs = [TargetPair(online.clone(), online) for online in networks]
        self.target_pairs += pairs
        return self.keep(key, [pair.target for pair in pairs])

    def optimizer(self, key: str, networks: Sequence[Any]) -> Minimizer:
        """One that learns those networks, as the settings ask. End its key in "optimizer"."""
        config = self.agent.config
        if self._optimizer is None:
            optimizer = Adam(self.read_rate)
        elif isinstance(config.learning_rate, float):
            optimizer = self._optimizer(config.learning_rate)
        else:
            optimizer = self._optimizer(self.read_rate)
        require_members("optimizer", optimizer, ("build", "apply_gradients"))
        return self.keep(key, Minimizer(optimizer, networks, config.max_grad_norm))

    def keep(self, key: str, saved: Kept) -> Kept:
        """Save the `variables` of that, or of each of those, in checkpoints."""
        self._kept[key] = list(saved) if isinstance(saved, list) else [saved]
        return saved

    def variables(self) -> dict[str, Tensor]:
        """All variables that are kept, as KEY/INDEX."""
        self.wait()
        named: dict[str, Tensor] = {}
        for key, parts in self._kept.items():
            found = tf_variables(variable for part in parts for variable in part.variables)
            named.update({f"{key}/{index}": variable for index, variable in enumerate(found)})
        return named

    def kept(self, kind: type[Found]) -> dict[str, Found]:
        """All of that kind that are kept, as KEY/INDEX."""
        return {
            f"{key}/{index}": part
            for key, parts in self._kept.items()
            for index, part in enumerate(parts)
            if isinstance(part, kind)
        }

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
        """Refuse a network of the user's that the algorithm has not asked for."""
        if self._unused:
            raise InputError(f"this agent has no {min(self._unused)} of its own; leave it out")

    def _network(
        self, setting: str, extra_inputs: int, outputs: int, norm: Norm, noisy: bool = False
    ) -> Layers:
        """The user's network, if that setting gives one, and else a built-in one."""
        self._unused.discard(setting)
        value = self._users_networks[setting]
        if value == UNSAVED:
            raise InputError(f"{setting} could not be saved; in Python, pass it again")
        factory = load_function(setting, value, "inputs, outputs", {"mlp": None})
        if factory is None:
            return self.network(extra_inputs, outputs, norm, noisy)
        if noisy:
            raise InputError(f"noisy layers are ecmem's own; leave {setting} or the noise out")
        inputs = self.encoder.size + extra_inputs
        network = UsersNetwork(partial(self._checked_model, setting, factory, inputs, outputs))
        if callable(value) and isinstance(network.model, tf.keras.Model):
            self.architectures[setting] = architecture_of(network.model)
        return network

    def _checked_model(
        self, setting: str, factory: Callable[[int, int], Network], inputs: int, outputs: int
    ) -> Network:
        """A new model from the user's factory, seeded, and tried on two rows."""
        self._seed += 1
        tf.random.set_seed(self._seed)
        _ = tf.keras.Model  # loading Keras draws from `random`, so that comes first
        with self._generators:  # Keras seeds its initializers from `random`
            model = factory(inputs, outputs)
            require_members(setting, model, ("__call__", "variables"))
            try:
                shape = tuple(model(tf.zeros((2, inputs))).shape)
            except (ValueError, tf.errors.InvalidArgumentError) as error:
                message = f"{setting} cannot take {inputs} inputs: {error!s:.200}"
                raise InputError(message) from error
        wanted = 2, outputs
        if shape != wanted or not model.variables:
            fault = "has no variables" if shape == wanted else f"gives shape {shape}"
            raise InputError(f"{setting} {fault}, and must learn to give {wanted} for 2 rows")
        return model


def _keras_optimizer(name: str, learning_rate: float | Callable[[], Tensor]) -> Optimizer:
    return getattr(tf.keras.optimizers, name)(learning_rate)


_OPTIMIZERS = {
    "adam": Adam,
    "adamw": partial(_keras_optimizer, "AdamW"),
    "rmsprop": partial(_keras_optimizer, "RMSprop"),
    "sgd": partial(_keras_optimizer, "SGD"),
}

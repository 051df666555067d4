"""One paper's networks and losses. A learner does the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

from gymnasium import spaces
from numpy import ndarray

from ecmem.core.actions import ActionCodec
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.core.settings import Settings
from ecmem.exploration.explorers import Explorer
from ecmem.learning.maker import NetworkMaker
from ecmem.learning.values.targets import USUAL_BLEND
from ecmem.networks.backend import Tensor
from ecmem.networks.layers import Layers
from ecmem.networks.optimizers import Minimizer
from ecmem.policy.base import Observations
from ecmem.policy.network import PolicyDesign

Tensors = dict[str, Tensor]


class Loss(NamedTuple):
    """One step of an update.

    Args:
        name: "critic", "policy" or another. `extra_losses` of that name are added to it.
        function: from a batch to the loss and one more tensor. For the last loss that is not
            delayed, that is each row's error [B], which sets its priority.
        optimizer: from `make.optimizer`.
        delayed: whether it runs only after every `Algorithm.policy_delay` updates.
        after: is given that second tensor once the step is taken.
        also: another name of `extra_losses` that is added to it.
    """

    name: str
    function: Callable[[Tensors], tuple[Tensor, Tensor]]
    optimizer: Minimizer
    delayed: bool = False
    after: Callable[[Tensor], None] | None = None
    also: str | None = None


class PolicyOutput(Protocol):
    def __call__(
        self, obs: Observations, noise: ndarray | None = None, extra: ndarray | None = None
    ) -> ndarray:
        """The policy network's output at a batch of one observation, followed by any `extra`."""


class Algorithm(ABC):
    """Subclass this for an off-policy agent of your own, and name the class as `agent`.

    `build` makes the networks and optimizers through `self.make`, and sets `actions`, `policy` and
    `critics`. Observations reach the networks flat and standardised, and actions encoded. Draw
    random numbers from `self.make.rng`, in `act`, `target_noise` and `more_inputs` alone.

    Args:
        config: an instance of its `Config`.
        make: makes and keeps its networks.

    Attributes:
        Config: a frozen dataclass of `Settings`, which becomes `self.config`.
        defaults: your entry in the table of agents: other defaults for any of its settings.
        targets: "n-step", "windows" for episodic targets, or "swept" for whole sweeps.
        policy_head: "tanh" if the greedy action is tanh of the policy's output, for `export`.
        takes_value_scale: true gives it the settings `scale_values`, `cap_values` and
            `drop_idle_inputs`. That is right unless a loss weighs values against a term of a fixed
            size, such as an entropy whose weight is not learnt.
        policy_delay: the updates for each step of a `delayed` loss. It is 1 unless `build` sets it.
        mask: during `act`, the actions that are allowed, if some are not. A batch has its rows'
            as `action_mask`.
    """

    Config: ClassVar[type[Settings]] = Settings
    defaults: ClassVar[Mapping[str, Any]] = {}
    targets: ClassVar[str] = "n-step"
    usual_blend: ClassVar[float] = USUAL_BLEND
    explorer: ClassVar[type[Explorer] | None] = None  # None: its own `act` explores
    takes_value_scale: ClassVar[bool] = False
    needs_data: ClassVar[bool] = False
    needs_rewards: ClassVar[bool] = True  # in its data
    default_workers: ClassVar[int] = 0
    policy_head: ClassVar[str | None] = None

    actions: ActionCodec
    policy: Layers | None = None
    critics: list[Layers]
    policy_delay = 1
    policy_apart = False  # whether the policy is updated against the critics of before the round
    fixed_value_range = False  # whether its values have a range of their own, and so no scale
    mask: ndarray | None = None

    def __init__(self, config: Any, make: NetworkMaker) -> None:
        self.config = config
        self.make = make
        self.critics = []
        make.design = self.design_policy(config, make.agent.config, make.agent.action_space)
        self.build()

    @classmethod
    def design_policy(
        cls, config: Any, learner: Any, action_space: spaces.Space
    ) -> PolicyDesign | None:
        """The head and the network of its policy; None if its own `act` does the acting.

        With a design it acts on whole batches, and with no TensorFlow. `build` then makes the
        network by `make.designed_policy`. `config` is its own, and `learner` is its learner's.
        """
        return None

    @classmethod
    def explorer_for(cls, config: Any) -> type[Explorer] | None:
        """The kind of its explorer, where that depends on its `config`."""
        return cls.explorer

    @abstractmethod
    def build(self) -> None:
        """Make the networks and optimizers. Each is saved under the key that it is made with."""

    def act(self, policy: PolicyOutput, obs: Observations, explore: bool) -> Any:
        """One encoded action.

        Args:
            policy: gives the policy network's output at `obs`, in NumPy.
            obs: a batch of one observation.
            explore: whether to explore. If not, it must draw no random number.
        """
        raise NotImplementedError("an algorithm needs act")

    @abstractmethod
    def losses(self) -> list[Loss]:
        """The steps of one update, in order. A batch has `obs`, `action`, `target` and `weight`."""

    def random_action(self) -> ndarray:
        """One encoded action of the warm-up. By default it is uniform."""
        return self.actions.draw(1, None, self.make.rng)[0]

    def next_values(self, next_obs: Tensor, noise: Tensor) -> Tensors:
        """What targets bootstrap from: `values` [N, critics], of which the least counts.

        For traces, add the greedy `action`. A `bonus` [N] is as in `Estimates`.

        Args:
            next_obs: the encoded observations [N, D].
            noise: from `target_noise`.
        """
        raise NotImplementedError("an off-policy algorithm needs next_values")

    def masked_values(self, next_obs: Tensor, noise: Tensor, mask: Tensor) -> Tensors:
        """`next_values` where only some actions are allowed.

        Args:
            next_obs: as for `next_values`.
            noise: as for `next_values`.
            mask: the allowed actions [N, A].
        """
        return self.next_values(next_obs, noise)

    def target_noise(self, rows: int) -> ndarray:
        """The `noise` [rows, ...] that `next_values` is given.

        Args:
            rows: the size of its batch.
        """
        return self.make.normal(rows, 0)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        """What else a round's updates need in their batches, each [count, ...].

        Args:
            batch: all the steps that the round has drawn.
            count: the number of its updates.
        """
        return {}

    def metrics(self) -> dict[str, float]:
        """Its own columns of progress.csv, after a round."""
        return {}

    def describe_switch(self, column: str, on: bool) -> str | None:
        """A line for the log, if that one of its `metrics` is a switch that it sets itself.

        Args:
            column: the metric's name.
            on: whether it is now other than 0.
        """
        return None

    def critique(self, obs: Tensor, action: Tensor) -> Tensors:
        """Whichever it has of each step's `value` [N], `features` [N, F] and `log_prob` [N].

        If a value is not the return that its critic expects, `return` [N] is.

        Args:
            obs: the encoded observations [N, D].
            action: the encoded actions [N, ...].
        """
        return {}

    def masked_critique(self, obs: Tensor, action: Tensor, mask: Tensor) -> Tensors:
        """`critique` where only some actions are allowed.

        Args:
            obs: as for `critique`.
            action: as for `critique`.
            mask: the allowed actions [N, A].
        """
        return self.critique(obs, action)

    def fitted_targets(self, obs: Tensor, action: Tensor, mask: Tensor = None) -> Tensors:
        """The `target` [N] that its critics expect of each step, for `drop_idle_inputs`.

        Args:
            obs: the encoded observations [N, D].
            action: the encoded actions [N, ...].
            mask: the allowed actions [N, A], if some are not.
        """
        found = self.critique(obs, action)
        if "value" not in found:
            raise InputError("drop_idle_inputs needs an algorithm whose critique gives a value")
        return {"target": found["value"]}

    def log_prob(self, obs: Tensor, action: Tensor) -> Tensor | None:
        """log π(a|s) [N], if the policy has a density.

        Args:
            obs: the encoded observations [N, D].
            action: the encoded actions [N, ...].
        """
        return None

    @classmethod
    def missing_methods(cls) -> list[str]:
        """Those that a subclass must have, and that this one lacks."""
        missing = set(cls.__abstractmethods__)
        subclasses = cls.__mro__[: cls.__mro__.index(Algorithm)]
        if not any(vars(kind).keys() & {"act", "design_policy"} for kind in subclasses):
            missing.add("act")
        return sorted(missing)

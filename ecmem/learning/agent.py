"""What the training loop asks of any agent."""

import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, runtime_checkable

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.action_parts import ActionParts
from ecmem.core.batches import STEP, Batch, rows_of
from ecmem.core.errors import InputError, InputWarning, warn, whole_number
from ecmem.core.fields import SpaceFields
from ecmem.core.masks import (
    MASK,
    NEXT_MASK,
    checked_mask,
    mask_in,
    mask_size,
    masks_shown_in,
    permits,
)
from ecmem.core.settings import Settings, require_known, setting
from ecmem.core.spaces import as_gymnasium
from ecmem.envs.action_batches import ActionBatches
from ecmem.exploration.policy import ExploringPolicy
from ecmem.memory.copying import copy_steps
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Stream
from ecmem.policy.base import Decision, Observations, Policy, count_rows
from ecmem.policy.calls import action_at, observation_at
from ecmem.policy.distributions import Distribution, Opaque


@dataclass(frozen=True)
class AgentConfig(Settings):
    """The settings that every agent has. An agent of your own subclasses it as its `Config`."""

    gamma: float = setting(0.99, "The discount.", least=0, most=1)
    memory_size: int = setting(1_000_000, "The steps that the memory holds.", least=1)
    memory_dir: str | None = setting(
        None, "A folder in which the memory is kept as mapped files, and not in RAM."
    )
    priority_alpha: float = setting(
        0.6, "α of prioritized replay: the power of each priority.", least=0
    )


@dataclass(frozen=True)
class OfflineSettings(Settings):
    """Those of agents that learn from data alone. For them, a step is an update."""

    offline_steps: int | None = setting(
        None, "After so many steps, go on in the environment; by default never.", least=0
    )


@runtime_checkable
class HasOfflineSteps(Protocol):
    """`OfflineSettings`, or a user's own `Config` with a setting of that name."""

    offline_steps: int | None


class Agent(ABC):
    """Subclass this with `act` and `update`, and `Config` for settings of your own.

    For an exact resume, draw from `self.rng` alone, and extend `state_dict` and `load_state_dict`
    with whatever else you keep, as builtin values and NumPy arrays.

    Args:
        observation_space: the environment's.
        action_space: the environment's.
        seed: of `self.rng`, and through it of the memory.
        frame_stack: how many frames each observation stacks, so that each is stored only once.
        config: an instance of its `Config`, in place of `settings`.
        settings: those of its `Config` that are not to have their defaults.
    """

    Config: ClassVar[type[AgentConfig]] = AgentConfig
    needs_data: bool = False
    needs_rewards: bool = True  # in its data
    takes_workers: bool = False  # whether it can learn from steps of older policies
    takes_payments: bool = True  # whether it can learn from rewards that arrive afterwards
    learns_rewards: bool = True  # the environment's, and not some of its own
    default_workers: int = 0
    device: str = "CPU:0"  # that it learns on
    shard_count: int = 0  # the actors that its memory is spread over, when it has workers
    shards: Any = None  # those actors, while it trains
    offline_steps: int | None = 0  # that it makes on data alone; None: all
    _acted_at: object = None  # the observation that `act` was last given
    _acted_mask: ndarray | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        *,
        seed: int = 0,
        frame_stack: int = 1,
        config: AgentConfig | None = None,
        **settings: object,
    ) -> None:
        require_known(settings, self.Config.names(), type(self).__name__)
        self.config: AgentConfig = config or self.Config.pick(settings)
        if isinstance(self.config, HasOfflineSteps):
            self.offline_steps = self.config.offline_steps
        self.observation_space = as_gymnasium(observation_space)
        self.action_space = as_gymnasium(action_space)
        self.rng = np.random.default_rng(whole_number("seed", seed, 0))
        self.steps = 0
        self.updates = 0
        self._frame_stack = frame_stack
        self.memory = self.make_memory()

    def make_memory(self, **options: Any) -> EpisodicMemory:
        """Override this to give the memory more options, such as extra columns.

        Args:
            options: more arguments of `EpisodicMemory`.
        """
        if isinstance(self.observation_space, spaces.Box) and not options.get("merge"):
            options.setdefault("frame_stack", self._frame_stack)
        return EpisodicMemory(
            self.config.memory_size,
            self.observation_space,
            self.action_space,
            gamma=self.config.gamma,
            alpha=self.config.priority_alpha,
            directory=self.config.memory_dir,
            seed=int(self.rng.integers(2**63)),
            **options,
        )

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting, by name."""
        return self.config.as_dict()

    @cached_property
    def takes_masks(self) -> bool:
        """Whether its `act` has a keyword `mask`."""
        return "mask" in inspect.signature(self.act).parameters

    @cached_property
    def takes_streams(self) -> bool:
        """Whether its `act` has a keyword `stream`."""
        return "stream" in inspect.signature(self.act).parameters

    @property
    def offline(self) -> bool:
        """Whether it now learns from data alone. Then add 1 to `steps` in place of observing."""
        return self.offline_steps is None or self.steps < self.offline_steps

    def attach(self, env: gymnasium.Env) -> None:  # noqa: B027
        """Be shown the environment before training, for what its spaces do not tell.

        Args:
            env: the training environment.
        """

    def check(self) -> None:  # noqa: B027
        """Refuse what could not be learnt from, once any data is in and before the first step."""

    def adopt_settings(self) -> None:  # noqa: B027
        """Be told that the state which was just loaded comes from other settings."""

    def take_data(self, data: EpisodicMemory) -> None:
        """Be given stored steps, in the agent's own spaces, before training.

        Args:
            data: a memory of them.
        """
        if len(self.memory) + len(data) > self.memory.capacity:
            raise InputError(
                f"the data's {len(data):,} steps do not fit memory_size={self.memory.capacity:,}; "
                "raise it"
            )
        for name in data.columns.keys() - self.memory.columns.keys():
            self.memory.add_column(name, data.columns[name])
        copy_steps(data, self.memory)

    @abstractmethod
    def act(self, obs: Any, deterministic: bool = False) -> Any:
        """An action for `env.step`.

        If it has a keyword `mask`, it is given the environment's action mask there. If it has a
        keyword `stream`, it is told in training which environment `obs` is from, as `observe` is.

        Args:
            obs: one observation.
            deterministic: whether to take the greedy action, and draw no random number.
        """

    def acting_policy(self) -> Policy:
        """The `Policy` that acts for it on batches. By default that calls `act` for each row."""
        return self._row_by_row

    @cached_property
    def _row_by_row(self) -> Policy:
        return _RowByRow(self)

    def observe(
        self,
        obs: Any,
        action: ArrayLike,
        reward: float,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        *,
        stream: Stream = 0,
        pending: bool = False,
        mask: ArrayLike | None = None,
        next_mask: ArrayLike | None = None,
        **columns: Any,
    ) -> int:
        """Store one step as `EpisodicMemory.add` does, count it in `steps`, and return its id.

        Args:
            obs: the observation that the action was chosen at.
            action: the action that was taken.
            reward: what the step paid.
            next_obs: the observation that followed, which at an episode's end is its last.
            terminated: whether the episode reached a terminal state.
            truncated: whether it was cut off.
            stream: which of several environments the step is from.
            pending: whether more of its reward is still to come, by `pay`.
            mask: the actions that were allowed at `obs`. By default it is what `act` was last
                given with that same `obs`.
            next_mask: the actions that are allowed at `next_obs`. If neither is given, both are
                those that a `Dict` observation shows under `action_mask`, if any.
            columns: the values of any extra columns.
        """
        if mask is None and next_mask is None and self.takes_masks:
            next_mask = self._mask_shown_in(next_obs)
            if self._acted_at is not obs:
                mask = self._mask_shown_in(obs)
        if mask is None and self._acted_at is obs:
            mask = self._acted_mask
        if mask is not None or next_mask is not None:
            ended = bool(terminated or truncated)
            columns[MASK] = self._stored_mask(mask, may_be_empty=False)
            columns[NEXT_MASK] = self._stored_mask(next_mask, may_be_empty=ended)
        pending = pending and self._can_be_paid()
        step = obs, action, reward, next_obs, terminated, truncated
        step_id = self.memory.add(*step, stream=stream, pending=pending, **columns)
        self.steps += 1
        return step_id

    def pay(self, ids: ArrayLike, amounts: ArrayLike) -> ndarray:
        """Add to the rewards of steps that were observed, as `EpisodicMemory.pay` does.

        Args:
            ids: one that `observe` returned, or many.
            amounts: what each is paid.
        """
        if not self._can_be_paid():
            return np.zeros(np.size(ids), bool)
        return self.memory.pay(ids, amounts)

    def mask_at(self, obs: Any, mask: ArrayLike | None) -> ndarray | None:
        """For `act`: the mask as booleans, checked, and remembered for `observe`.

        Args:
            obs: the observation that `act` was given.
            mask: the mask that it was given. By default it is any that `obs` shows.
        """
        if mask is None:
            mask = self._mask_shown_in(obs)
        checked = checked_mask(mask, self.action_space)
        self._acted_at = obs
        self._acted_mask = checked
        return checked

    def _mask_shown_in(self, obs: object) -> ndarray | None:
        if mask_in(obs) is None:
            return None
        batch = SpaceFields("obs", self.observation_space).batch_of_one(obs)
        masks = masks_shown_in(batch, self.action_space)
        return None if masks is None else masks[0]

    def _stored_mask(self, mask: ArrayLike | None, may_be_empty: bool) -> ndarray:
        """That mask as a memory holds it, where a row that allows nothing stands for no mask."""
        checked = checked_mask(mask, self.action_space, may_be_empty=may_be_empty)
        return np.zeros(mask_size(self.action_space), bool) if checked is None else checked

    def _can_be_paid(self) -> bool:
        if self.learns_rewards and not self.takes_payments:
            raise InputError(
                "this agent uses each reward as it comes, and so cannot take one that arrives "
                "afterwards; use em-td3, em-dqn or another agent that replays its memory"
            )
        return self.learns_rewards

    def steps_at_once(self) -> int:
        """How many of a worker's steps `observe_steps` may be given before the next `update`."""
        return 1

    def observe_steps(self, steps: Batch, streams: Sequence[Stream]) -> None:
        """`observe` each row, with any extra columns. Those of one stream follow one another."""
        for row, stream in enumerate(streams):
            columns = rows_of(steps, row)
            step = [columns.pop(name) for name in STEP]
            if NEXT_MASK in columns:
                masks = {"mask": columns.pop(MASK), "next_mask": columns.pop(NEXT_MASK)}
                columns.update({name: mask for name, mask in masks.items() if mask.any()})
            self.observe(*step, stream=stream, **columns)

    @abstractmethod
    def update(self) -> dict[str, float]:
        """Do the learning that is due, if any, and return its metrics. Call it every step."""

    def describe_switch(self, column: str, on: bool) -> str | None:
        """A line for the log, if that metric of `update` is a switch that the agent sets itself.

        Args:
            column: the metric's name.
            on: whether it is now other than 0.
        """
        return None

    def values(self, batch: Batch) -> ndarray | None:
        """The critic's value [N] of each `obs` and `action`, if there is a critic.

        Args:
            batch: N steps, as `memory.get` gives them.
        """
        return None

    def expected_returns(self, batch: Batch) -> ndarray | None:
        """Those `values` [N] as returns. They differ for a DQN, whose `action_gap` lowers values.

        Args:
            batch: N steps, as `memory.get` gives them.
        """
        return self.values(batch)

    def embed(self, batch: Batch) -> ndarray | None:
        """The critic's features [N, D] of those steps, if there is a critic.

        Args:
            batch: N steps, as `memory.get` gives them.
        """
        return None

    def log_prob(self, batch: Batch) -> ndarray | None:
        """log π [N] of each `action` at its `obs`, if the policy has a density.

        Args:
            batch: N steps, as `memory.get` gives them.
        """
        return None

    def valuing_once(self) -> AbstractContextManager[None]:
        """A block in which `sweep`, `one_step_targets` and `reach` may share the critic's work."""
        return nullcontext()

    def one_step_targets(self) -> ndarray | None:
        """r + γ·V(s') for each of `memory.ids()`, if this agent has targets."""
        return None

    def sweep(self) -> None:  # noqa: B027
        """Bring all of the memory's targets up to date, if this agent has targets."""

    def reach(self) -> ndarray | None:
        """How many rewards ahead the target of each of `memory.ids()` looks, if there is one."""
        return None

    def explore_as(self, worker: int, workers: int) -> None:  # noqa: B027
        """Be told which of a run's workers this copy acts for.

        Args:
            worker: its number, from 0.
            workers: how many there are.
        """

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        """On a worker: extra columns for the steps that it has just taken.

        Args:
            chunk: a memory of those steps.
        """
        return {}

    def snapshot(self) -> dict[str, Any] | None:
        """A light state for `load_acting_state`, enough for `values` and `embed`."""
        return None

    def warm_start(self, state: dict[str, Any]) -> None:
        """Take over what another run's agent has learnt, from its `state_dict`.

        Args:
            state: that `state_dict`.
        """
        self.load_state_dict(state | Agent.state_dict(self))

    def explorer(self) -> Callable[..., "Agent"] | None:
        """What makes a light copy that can only explore, from the spaces and a seed, if any."""
        return None

    def exploring_state(self) -> dict[str, Any]:
        """For `load_acting_state` of such a copy."""
        return self.acting_state()

    def acting_state(self) -> dict[str, Any]:
        """What a worker's copy needs of `state_dict`."""
        return self.state_dict()

    def load_acting_state(self, state: dict[str, Any]) -> None:
        """Act from now on as the agent that gave this `acting_state` does.

        Args:
            state: that `acting_state`.
        """
        self.load_state_dict(state | {"rng": self.rng.bit_generator.state})

    def state_dict(self) -> dict[str, Any]:
        """All that the agent has learnt and counted, but for its memory."""
        return {"steps": self.steps, "updates": self.updates, "rng": self.rng.bit_generator.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from a `state_dict` of an agent with the same settings.

        Args:
            state: that `state_dict`.
        """
        self.steps = state["steps"]
        self.updates = state["updates"]
        self.rng.bit_generator.state = state["rng"]


class ActsByPolicy:
    """A mixin for an `Agent`, which then acts by the `policy` that it sets."""

    policy: ExploringPolicy
    observation_space: spaces.Space
    rng: np.random.Generator
    mask_at: Callable[..., ndarray | None]

    @cached_property
    def obs_fields(self) -> SpaceFields:
        return SpaceFields("obs", self.observation_space)

    def acting_policy(self) -> Policy:
        return self.policy

    def act(self, obs: Any, deterministic: bool = False, mask: ArrayLike | None = None) -> Any:
        batch = self.obs_fields.batch_of_one(obs)
        allowed = self.mask_at(obs, mask)
        masks = None if allowed is None else allowed[None]
        rng = None if deterministic else self.rng
        return action_at(self.policy(batch, None, masks, rng).action, 0)


class _RowByRow(Policy):
    """The policy of a user's agent, which has only `act`. Calls from threads take turns."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type["_RowByRow"], tuple[Agent]]:
        """A copy gets a new lock, since a lock cannot be copied or pickled."""
        return _RowByRow, (self._agent,)

    def __call__(
        self,
        obs: Observations,
        state: ndarray | None = None,
        mask: ndarray | None = None,
        rng: np.random.Generator | None = None,
    ) -> Decision:
        """Its actions are not encoded, since it has no codec."""
        distribution = self.distribution(obs, state, mask, rng)
        actions = distribution.mode()
        return Decision(actions, None, actions, distribution)

    def distribution(
        self,
        obs: Observations,
        state: ndarray | None,
        mask: ndarray | None,
        rng: np.random.Generator | None,
    ) -> Distribution:
        rows = count_rows(obs)
        masks = [None] * rows if mask is None else list(mask)
        with self._lock:
            actions = [
                action_of(self._agent, observation_at(obs, row), masks[row], rng is None)
                for row in range(rows)
            ]
        space = self._agent.action_space
        if isinstance(space, spaces.Dict):
            return Opaque(SpaceFields("action", space).batch_of(actions))
        return Opaque(np.array(actions, space.dtype).reshape(rows, *(space.shape or ())))


def action_of(
    agent: Agent,
    obs: Any,
    mask: ArrayLike | None = None,
    deterministic: bool = False,
    stream: Stream | None = None,
) -> Any:
    """As `agent.act`. If that takes no mask, an allowed action replaces a forbidden one."""
    keywords: dict[str, Any] = {"deterministic": deterministic}
    if stream is not None and agent.takes_streams:
        keywords["stream"] = stream
    if mask is None:
        return agent.act(obs, **keywords)
    if agent.takes_masks:
        return agent.act(obs, mask=mask, **keywords)  # type: ignore[call-arg]
    action = agent.act(obs, **keywords)
    allowed = np.asarray(mask, bool)
    if permits(allowed, action, agent.action_space):
        return action
    warn(
        f"{type(agent).__name__}.act takes no keyword `mask`, so each action of its that the "
        "action mask forbids is replaced by an allowed one",
        InputWarning,
    )
    codec = ActionParts(agent.action_space)
    rng = None if deterministic else agent.rng
    batch = ActionBatches(agent.action_space, width=1).of([action])
    return action_at(codec.decode(codec.obey(codec.encode(batch), allowed[None], rng)), 0)

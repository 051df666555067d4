"""An agent that runs an `Algorithm`: it acts in NumPy, and learns in rounds of compiled updates."""

import itertools
import threading
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem import migrations
from ecmem.core.actions import Narrowable, extent_of, set_extent
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError, require_finite
from ecmem.core.machine import usable_ram
from ecmem.core.masks import MASK, NEXT_MASK, allowed
from ecmem.core.settings import UNSAVED
from ecmem.exploration.explorers import Explorer
from ecmem.exploration.policy import ExploringPolicy
from ecmem.learning import weights
from ecmem.learning.acting import ACTION_EXTENT, AlgorithmPolicy
from ecmem.learning.agent import ActsByPolicy, Agent, AgentConfig, HasOfflineSteps
from ecmem.learning.algorithm import Algorithm
from ecmem.learning.config import LearnerConfig
from ecmem.learning.maker import NetworkMaker, TargetPair
from ecmem.learning.parts import Parts
from ecmem.learning.recipe import Recipe
from ecmem.learning.updater import Updater
from ecmem.learning.values.scale import ValueScale
from ecmem.memory import saving
from ecmem.memory.copying import as_demonstrations
from ecmem.memory.episodic import EpisodicMemory
from ecmem.networks.backend import tf
from ecmem.networks.layers import Layers
from ecmem.networks.optimizers import Minimizer
from ecmem.networks.xla import InChunks
from ecmem.policy.base import Policy
from ecmem.policy.network import NetworkPolicy

CHUNK_ROWS = 1024

Metrics = dict[str, float]

_OWN_KEYWORDS = {"stream", "pending", "mask", "next_mask"}  # of `observe`; the rest are columns


class Learner(ActsByPolicy, Agent):
    """What all kinds of learner share. A subclass gives the round of updates.

    Attributes:
        exploration: its explorer.
        value_scale: what its critics' outputs are multiplied by.
        updater: runs its updates.
        lacks: the settings for parts that this kind of learner has no use for.
        replays: whether it learns from old steps too.
    """

    Config: ClassVar[type[AgentConfig]] = LearnerConfig
    lacks: ClassVar[tuple[str, ...]] = ()
    replays: ClassVar[bool] = True

    takes_payments = False

    config: LearnerConfig
    demonstrations: EpisodicMemory | None = None

    def __init__(
        self, *both: spaces.Space, recipe: Recipe, seed: int, frame_stack: int = 1
    ) -> None:
        assert recipe.algorithm
        assert recipe.explorer
        self.recipe = recipe
        self.learns_rewards = recipe.learns_rewards
        super().__init__(*both, seed=seed, frame_stack=frame_stack, config=recipe.config)
        for section in recipe.sections:
            if isinstance(section, HasOfflineSteps):
                self.offline_steps = section.offline_steps
        self.parts = Parts(self.config, self.lacks)
        self.make = NetworkMaker(self, seed)
        self.encoder = self.make.encoder
        self.device = self.make.device
        self._require_room()
        self.exploration: Explorer = recipe.explorer.make(self.config.warmup_steps)
        self.value_scale = ValueScale()
        self._measured = 0  # the encoder's statistics cover the ids below this
        self._updates_ahead = 0  # of the schedule, since that was changed

        with tf.device(self.device):
            self._algorithm: Algorithm = recipe.algorithm.make(self.make)
            self.actions = self._algorithm.actions
            rows = min(CHUNK_ROWS, self.memory.capacity)  # a worker's copy holds just one chunk
            self._critique = InChunks(self._algorithm.critique, rows, self.device)
            self._masked_critique = InChunks(self._algorithm.masked_critique, rows, self.device)
            self.updater = self.make_updater()
            self.build()
            self.reward_learner = recipe.reward.make(self) if recipe.reward else None
        self.policy = self._make_policy()
        self.extend_policy(seed)
        self.parts.attach(self, self._algorithm)  # last, as a user's parts may call anything

    def extend_policy(self, seed: int) -> None:
        """Make what needs the policy to be there."""

    def make_updater(self) -> Updater:
        return Updater(self._algorithm, self.parts)

    @abstractmethod
    def build(self) -> None:
        """Make what `run_round` needs, once the algorithm and the updater are there."""

    @abstractmethod
    def run_round(self) -> Metrics:
        """Make `round_updates` updates."""

    def make_memory(self, **options: Any) -> EpisodicMemory:
        return super().make_memory(**self.recipe.memory_options, **options)

    @property
    def settings(self) -> dict[str, Any]:
        return self.recipe.settings

    @property
    def algorithm(self) -> Algorithm:
        """The algorithm, once any updates that run beside the acting have ended."""
        self.make.wait()
        return self._algorithm

    # Acting

    @property
    def warming_up(self) -> bool:
        """Whether it still acts at random."""
        return self.exploration.warming_up(self.steps)

    @property
    def warm_started(self) -> bool:
        """Whether its networks came from an earlier run."""
        return self.exploration.warm_started

    @property
    def greedy_network(self) -> Layers:
        """The network of the greedy policy: the average of the policy's weights, if it has one."""
        self.make.wait()
        return self.updater.policy_networks[-1]

    def _make_policy(self) -> ExploringPolicy:
        design = self.make.design
        networks = self.updater.acting_networks
        policies: list[Policy]
        if design:
            is_alike = type(design.head.codec) is type(self.actions)
            if is_alike and isinstance(self.actions, Narrowable):
                design.head.codec = self.actions  # so that the two have one extent
            policies = [NetworkPolicy(design, self.encoder, network) for network in networks]
        else:
            lock = threading.RLock()
            policies = [AlgorithmPolicy(self._algorithm, network, lock) for network in networks]
            if not policies:  # a planner has no policy network
                policies = [AlgorithmPolicy(self._algorithm, None, lock)]
        return ExploringPolicy(
            greedy=policies[-1],
            current=policies[0],
            explorer=self.exploration,
            clock=self,
            custom=self.parts.exploration,
        )

    def observe(
        self, obs: Any, action: ArrayLike, reward: float, *more: Any, **columns: Any
    ) -> int:
        annotate = self.parts.annotate
        if annotate and columns.keys() <= _OWN_KEYWORDS:  # or else a worker has annotated it
            actions = self.memory.graph.action_fields.batch_of_one(action)
            step = {"obs": self.obs_fields.batch_of_one(obs), "action": actions}
            columns.update({name: rows[0] for name, rows in annotate(self, step).items()})
        if not self.learns_rewards:
            reward = 0.0
        return super().observe(obs, action, reward, *more, **columns)

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        annotate = self.parts.annotate
        return dict(annotate(self, chunk.get(chunk.ids()))) if annotate else {}

    def critiqued(self, batch: Batch) -> dict[str, ndarray]:
        """`Algorithm.critique` of those stored steps, with the values in rewards."""
        self.make.wait()
        obs = self.encoder(batch["obs"])
        action = self.actions.encode(batch["action"])
        if MASK in batch:
            found = self._masked_critique(obs, action, allowed(batch[MASK]))
        else:
            found = self._critique(obs, action)
        for name in found.keys() & {"value", "return"}:
            found[name] = found[name] * np.float32(self.value_scale.online)
        return found

    def values(self, batch: Batch) -> ndarray | None:
        return self.critiqued(batch).get("value") if self.algorithm.critics else None

    def expected_returns(self, batch: Batch) -> ndarray | None:
        found = self.critiqued(batch) if self.algorithm.critics else {}
        return found["return"] if "return" in found else self.values(batch)

    def embed(self, batch: Batch) -> ndarray | None:
        return self.critiqued(batch).get("features") if self.algorithm.critics else None

    def log_prob(self, batch: Batch) -> ndarray | None:
        return self.critiqued(batch).get("log_prob") if self.algorithm.critics else None

    # Learning

    @property
    def round_updates(self) -> int:
        return self.config.train_every

    def updates_due(self) -> int:
        """How many updates the schedule asks for by now."""
        rounds = (self.steps - self.config.warmup_steps) // self.config.train_every
        return max(rounds, 0) * self.round_updates

    def update(self) -> Metrics:
        metrics: Metrics = {}
        while self.updates < self.updates_due() + self._updates_ahead:
            if self.recipe.demonstrated and not self.demonstrations:
                raise InputError("this agent needs demonstrations; call agent.take_data(memory)")
            self.parts.fit(self.memory)
            of_rewards = self.reward_learner.run_round() if self.reward_learner else {}
            metrics = self.run_round() | of_rewards
        return metrics

    def inputs_of(self, batch: Batch) -> dict[str, ndarray]:
        """Those steps as the networks take them; for `extra_losses`, with all of their columns."""
        inputs = {"obs": self.encoder(batch["obs"]), "action": self.actions.encode(batch["action"])}
        if self.parts.losses:
            for name in ["reward", *(name for name in self.memory.columns if name in batch)]:
                inputs[name] = batch[name].astype(np.float32)
            inputs["next_obs"] = self.encoder(batch["next_obs"])
            inputs["target"] = batch["mc_return"].astype(np.float32)[:, None]
        if MASK in batch and NEXT_MASK in batch:
            inputs[MASK] = allowed(batch[MASK])
        return inputs

    def update_statistics(self) -> None:
        """Standardise observations by the agent's new ones too."""
        self._measure(self.memory, self._measured)
        self._measured = self.memory.graph.store.next_id

    def _measure(self, memory: EpisodicMemory, first_id: int) -> None:
        """Take that memory's observations, from that id on, into the encoder's statistics."""
        if not (self.config.observation_norm and self.encoder.learns):
            return
        graph = memory.graph
        store = graph.store
        for first in range(max(first_id, store.first_id), store.next_id, CHUNK_ROWS):
            slots = store.slots(np.arange(first, min(first + CHUNK_ROWS, store.next_id)))
            self.encoder.include(graph.obs_fields.nest(graph.links.obs(slots)))

    def check(self) -> None:
        if self.parts.losses:
            self.parts.check_losses(self.inputs_of(self.memory.graph.blank(2)))

    def take_data(self, data: EpisodicMemory) -> None:
        if not self.recipe.demonstrated:
            super().take_data(data)
            return
        self._measure(data, 0)
        earlier = [self.demonstrations] if self.demonstrations else []
        demonstrations = self._keep_demonstrations([*earlier, data])
        if not self.learns_rewards:  # no true reward may reach the agent
            demonstrations.update(demonstrations.ids(), reward=0.0)
            demonstrations.metadata = {}

    def adopt_settings(self) -> None:
        self._updates_ahead = self.updates - self.updates_due()
        for optimizer in self.make.kept(Minimizer).values():
            optimizer.reset_rate()
        if self.demonstrations:
            self._keep_demonstrations([self.demonstrations])

    def _keep_demonstrations(self, data: list[EpisodicMemory]) -> EpisodicMemory:
        seed = int(self.rng.integers(2**63))
        with_columns = bool(self.parts.losses)
        self.demonstrations = as_demonstrations(data, self.memory, seed, with_columns)
        return self.demonstrations

    # State

    def state_dict(self) -> dict[str, Any]:
        counters = weights.counters(self.make)
        demonstrations = saving.contents(self.demonstrations) if self.demonstrations else None
        return {
            **super().state_dict(),
            **self._state_with(weights.read(self.make)),
            weights.LAGGED: self.updater.lagged_weights(),
            "absorbed": self._measured,
            "updates_ahead": self._updates_ahead,
            "updater": self.updater.state_dict(),
            "counters": {name: counter.numpy() for name, counter in counters.items()},
            "architectures": self.make.architectures,
            "parts": self.parts.state_dict(),
            "demonstrations": demonstrations,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = migrations.learner(state)
        wanted: weights.NameFilter = weights.everything
        if UNSAVED in repr(self.settings):  # without its parts it will not learn, but only act
            wanted = set(filter(weights.of_networks, self.make.variables())).__contains__
        fitting = weights.fitting(self.make, state["weights"], wanted)

        super().load_state_dict(state)
        self._measured = state["absorbed"]
        self._updates_ahead = state["updates_ahead"]
        self.load_acting_state(state | {"weights": fitting})
        self.exploration.load_state_dict(state["exploration"])
        self.updater.load_state_dict(state["updater"])
        for name, counter in weights.counters(self.make).items():
            counter.assign(state["counters"].get(name, counter))
        self.parts.load_state_dict(state["parts"])
        if self.make.design:
            self.make.design.head.load_state_dict(state)
        saved = state["demonstrations"]
        if saved:
            columns = {name: rows.copy() for name, rows in saved["columns"].items()}
            self.demonstrations = saving.restore(EpisodicMemory, saved | {"columns": columns}, None)

    def snapshot(self) -> dict[str, Any] | None:
        critics = self.algorithm.critics
        return self._state_with(weights.of_critics(self.make, critics)) if critics else None

    def warm_start(self, state: dict[str, Any]) -> None:
        pairs = list(self.make.target_pairs)
        if len(self.updater.policy_networks) > 1:
            pairs.append(TargetPair(self.greedy_network, self.updater.policy_networks[0]))
        weights.take_over(self.make, state.get("weights", {}), pairs)
        own = {"weights": {}, weights.LAGGED: None, "exploration": {"warm_started": True}}
        self.load_acting_state(state | own)

    def acting_state(self) -> dict[str, Any]:
        state = self._state_with(weights.read(self.make, weights.of_networks))
        state[weights.LAGGED] = self.updater.lagged_weights()
        return state

    def load_acting_state(self, state: dict[str, Any]) -> None:
        state = migrations.learner(state)
        self.encoder.load_state_dict(state["encoder"])
        set_extent(self.actions, state.get(ACTION_EXTENT))
        self.value_scale.load_state_dict(state["value_scale"])
        self.exploration.keep_up_with(state["exploration"])
        weights.assign(self.make, state["weights"])
        self.updater.refresh_acting_networks(state.get(weights.LAGGED))

    def _state_with(self, arrays: dict[str, ndarray]) -> dict[str, Any]:
        """Those weights, with all else that acting and valuing by them needs."""
        return {
            "encoder": self.encoder.state_dict(),
            ACTION_EXTENT: extent_of(self.actions),
            "exploration": self.exploration.state_dict(),
            "value_scale": self.value_scale.state_dict(),
            "weights": {name: require_finite(name, values) for name, values in arrays.items()},
        }

    def _require_room(self) -> None:
        """Refuse networks or rounds that could not fit in RAM."""
        config = self.config
        widths = self.encoder.size, *config.hidden
        weight_count = sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))
        rows = config.batch_size * (self.round_updates + 1)
        bytes_by_settings = {
            "hidden": 16 * weight_count,
            "batch_size, train_every or updates_per_step": rows * (self.encoder.size + 100),
        }
        for names, size in bytes_by_settings.items():
            if size > usable_ram():
                raise InputError(f"this needs over {size / 1e9:,.0f} GB of RAM; lower {names}")

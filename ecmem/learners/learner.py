"""What all agents with networks share: acting cheaply, learning in rounds, and saving."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.batches import Batch
from ecmem.errors import DivergenceError, InputError
from ecmem.learners.acting import policy_output
from ecmem.learners.agent import Agent, AgentConfig, explored, load_exploration
from ecmem.learners.algorithm import Algorithm, Loss
from ecmem.learners.networks import LearnerConfig, NetworkMaker
from ecmem.learners.recipe import Recipe
from ecmem.machine import usable_ram
from ecmem.memory import saving
from ecmem.memory.copying import join_memories
from ecmem.memory.episodic import EpisodicMemory
from ecmem.networks.backend import Tensor, tf
from ecmem.networks.layers import Layers
from ecmem.networks.xla import Fused, InChunks, Outcome, Tensors
from ecmem.parts.naming import load_function
from ecmem.parts.protocols import Attachable, Fitted, HasVariables, Stateful
from ecmem.settings import UNSAVED, Settings, require_known
from ecmem.spaces.fields import Field, SpaceFields

CHUNK_ROWS = 1024

Metrics = dict[str, float]


class Learner(Agent):
    """Runs an `Algorithm` in rounds, each of which is a few compiled calls of many updates."""

    Config: ClassVar[type[AgentConfig]] = LearnerConfig
    Options: ClassVar[type[Settings]] = Settings  # the settings of this kind of learner alone
    defaults: ClassVar[Mapping[str, Any]] = {}
    lacks: ClassVar[tuple[str, ...]] = ()  # parts that it has no use for
    replays: ClassVar[bool] = True  # whether it learns from old steps too

    config: LearnerConfig
    warm_started = False  # and so it warms up by its policy, and not at random

    def __init__(
        self, observation_space: Any, action_space: Any, *, recipe: Recipe, **given: Any
    ) -> None:
        basics = {name: given.pop(name) for name in ("seed", "frame_stack") if name in given}
        require_known(given, recipe.setting_names(), recipe.algorithm.__name__)
        self.recipe, self.learns_rewards = recipe, recipe.learns_rewards
        self.needs_data, self.default_workers = recipe.needs_data, recipe.default_workers
        self.groups: dict[Any, Any] = {kind: kind.pick(given) for kind in recipe.setting_classes()}
        own = self.groups[self.Config].as_dict()
        super().__init__(observation_space, action_space, **basics, **own)
        vars(self.config).update(self.resolved_settings())  # programs read any one from `config`
        self.offline_steps = self.resolved_settings().get("offline_steps", 0)
        self.obs_fields = SpaceFields("obs", self.observation_space)
        self._load_parts()
        self.make = NetworkMaker(self, basics.get("seed", 0))
        self.encoder, self.device = self.make.encoder, self.make.device
        self._require_room()
        self._measured = 0  # the encoder's statistics cover the ids below this
        self._updates_ahead = 0  # of the schedule, since that was changed
        self._demonstrations: EpisodicMemory | None = None
        with tf.device(self.make.device):
            self.algorithm: Algorithm = recipe.algorithm(
                self.groups[recipe.algorithm.Config], self.make
            )
            self.actions = self.algorithm.actions
            self.greedy_policy: Layers | None = self.algorithm.policy
            self.build()
            self.reward_learner = recipe.reward and recipe.reward(
                self.groups[recipe.reward.Config], self
            )
        rows = min(CHUNK_ROWS, self.memory.capacity)  # a worker's copy holds just one chunk
        self._critique = self.in_chunks("critique", rows)
        self._make_actors()
        self._attach_parts()

    @abstractmethod
    def build(self) -> None:
        """Compile the round, through `fuse`."""

    @abstractmethod
    def run_round(self) -> Metrics:
        """Make `round_updates` updates."""

    @classmethod
    def setting_classes(cls) -> list[type[Settings]]:
        return [cls.Config, cls.Options]

    @property
    def maker(self) -> Callable[..., Agent]:
        return self.recipe.__call__

    def resolved_settings(self) -> dict[str, Any]:
        return {k: v for group in self.groups.values() for k, v in group.as_dict().items()}

    # Acting

    @property
    def warming_up(self) -> bool:
        """Whether it still acts at random."""
        return self.steps < self.config.warmup_steps and not self.warm_started

    def act(self, obs: Any, deterministic: bool = False) -> Any:
        batch = self.obs_fields.batch_of_one(obs)
        policy = partial(policy_output, self.encoder, self._actors[deterministic])
        if deterministic or self.warming_up or not self.exploration:
            return self.actions.decode(self.algorithm.act(policy, batch, not deterministic))
        greedy = self.actions.decode(self.algorithm.act(policy, batch, False))
        return explored(self, self.exploration, greedy, obs)

    def observe(self, obs: Any, action: Any, reward: Any, *more: Any, **columns: Any) -> None:
        if self._annotate and not columns.keys() - {"stream"}:
            steps = {"obs": self.obs_fields.batch_of_one(obs), "action": np.asarray(action)[None]}
            columns |= {name: rows[0] for name, rows in self._annotate(self, steps).items()}
        super().observe(obs, action, reward if self.learns_rewards else 0.0, *more, **columns)

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        return dict(self._annotate(self, chunk.get(chunk.ids()))) if self._annotate else {}

    def critiqued(self, batch: Batch) -> dict[str, ndarray]:
        """`Algorithm.critique` of those steps."""
        return self._critique(self.encoder(batch["obs"]), self.actions.encode(batch["action"]))

    def values(self, batch: Batch) -> ndarray | None:
        return self.critiqued(batch)["value"] if self.algorithm.critics else None

    def embed(self, batch: Batch) -> ndarray | None:
        return self.critiqued(batch)["features"] if self.algorithm.critics else None

    def log_prob(self, batch: Batch) -> ndarray | None:
        return self.critiqued(batch).get("log_prob") if self.algorithm.critics else None

    # Learning

    @property
    def round_updates(self) -> int:
        return self.config.train_every

    def updates_due(self) -> int:
        rounds = (self.steps - self.config.warmup_steps) // self.config.train_every
        return max(rounds, 0) * self.round_updates

    def update(self) -> Metrics:
        metrics: Metrics = {}
        while self.updates < self.updates_due() + self._updates_ahead:
            self.fit_relabelling()
            learnt = self.reward_learner.run_round() if self.reward_learner else {}
            metrics = self.run_round() | learnt
        return metrics

    def fit_relabelling(self) -> None:
        if self.relabel and isinstance(self.relabel, Fitted):
            self.relabel.fit(self.memory)

    def in_chunks(self, method: str, usual_rows: int) -> InChunks:
        """That method of the algorithm, compiled for any number of rows."""
        likeness = self.make.likeness(self.recipe, method)
        return InChunks(getattr(self.algorithm, method), usual_rows, self.make.device, likeness)

    def fuse(
        self, losses: Sequence[Loss], finish: Callable[[Tensors], None] | None = None
    ) -> Fused:
        """Those losses' updates, ready for `fit`. `finish` runs once after them."""

        def steps(delayed: bool, batch: Tensors) -> tuple[Tensor, Tensor]:
            if "learning_rate" in batch:
                self.make.rate.assign(batch["learning_rate"])
            for loss in (each for each in losses if each.delayed == delayed):
                result = loss.optimizer.minimize(partial(self._with_extras, loss, batch))
                if loss.after:
                    loss.after(result[1])
            return result

        def new_weights(batches: Tensors) -> list[Tensor]:
            if finish:
                finish(batches)
            return [network.packed() for network in self._acting_networks()]

        delay = self.algorithm.policy_delay * any(loss.delayed for loss in losses)
        return Fused(
            partial(steps, False),
            self.make.device,
            delayed=lambda batch: steps(True, batch)[0],
            delay=delay,
            finish=new_weights,
            likeness=self.make.likeness(self.recipe, " ".join(loss.name for loss in losses)),
        )

    def fit(self, fused: Fused, rows: dict[str, ndarray], size: int, **more: ndarray) -> Outcome:
        """An update for every `size` of the rows. Each of `more` has an entry for each update."""
        batches = {name: x.reshape(-1, size, *x.shape[1:]) for name, x in rows.items()} | more
        if self.make.schedule:
            batches["learning_rate"] = self.make.rates(self.updates, len(batches["obs"]))
        outcome = fused(batches, self.updates)
        self.require_finite("a loss", np.array([outcome.loss, outcome.delayed_loss or 0]))
        self.load_actors(outcome.finished)
        return outcome

    def inputs_of(self, batch: Batch) -> dict[str, ndarray]:
        """The steps as the networks take them; for `extra_losses`, with all of their columns."""
        inputs = {"obs": self.encoder(batch["obs"]), "action": self.actions.encode(batch["action"])}
        if self._extra_losses:
            names = ["reward", *(name for name in self.memory.columns if name in batch)]
            inputs |= {name: batch[name].astype(np.float32) for name in names}
            inputs["next_obs"] = self.encoder(batch["next_obs"])
            inputs["target"] = batch["mc_return"].astype(np.float32)[:, None]
        return inputs

    def relabelled(self, batch: Batch, memory: EpisodicMemory | None = None) -> ndarray:
        """The rewards to learn from, for steps of that memory or of the agent's own."""
        if not self.relabel:
            return batch["reward"]
        found = self.relabel(memory or self.memory, batch)
        return np.array(Field.of("relabel's result", float).check(found, len(batch["id"])))

    def load_actors(self, packed: Sequence[ndarray]) -> None:
        """Act by those new weights of the policy."""
        for actor, weights in zip(dict.fromkeys(self._actors), packed, strict=False):
            self.require_finite("a weight of the policy", weights)
            actor.load(weights)

    def update_statistics(self, memory: EpisodicMemory | None = None) -> None:
        """Standardise by that memory's observations too; by default, by the agent's new ones."""
        first_id = self._measured if memory is None else 0
        graph = (self.memory if memory is None else memory).graph
        for first in range(max(first_id, graph.store.first_id), graph.store.next_id, CHUNK_ROWS):
            if self.config.observation_norm and self.encoder.learns:
                ids = np.arange(first, min(first + CHUNK_ROWS, graph.store.next_id))
                self.encoder.include(graph.obs_fields.nest(graph.links.obs(graph.store.slots(ids))))
        self._measured = graph.store.next_id if memory is None else self._measured

    def require_finite(self, what: str, values: ndarray) -> None:
        if not np.isfinite(values).all():
            raise DivergenceError(
                f"{what} is NaN or infinite at step {self.steps}; "
                "lower learning_rate, or scale the rewards and observations down"
            )

    def check(self) -> None:
        if self._extra_losses:
            rows = self.inputs_of(self.memory.graph.blank(2))
            batch = {
                name: tf.cast(x, "float32") if x.dtype == "B" else x for name, x in rows.items()
            }
            for name, function in self._extra_losses.items():
                try:
                    shape = tf.convert_to_tensor(function(self._networks(), batch)).shape
                except KeyError as error:
                    known = ", ".join([*self._networks(), *batch])
                    raise InputError(
                        f"the extra {name} loss needs {error}; it has {known}"
                    ) from None
                if shape.rank:
                    raise InputError(
                        f"the extra {name} loss must be a scalar, not of shape {shape}"
                    )

    def adopt_settings(self) -> None:
        self._updates_ahead = self.updates - self.updates_due()
        if self._demonstrations:
            self._keep_demonstrations([self._demonstrations])

    # Demonstrations

    @property
    def demonstrations(self) -> EpisodicMemory:
        if self._demonstrations is None:
            raise InputError("this agent needs demonstrations; call agent.take_data(memory)")
        return self._demonstrations

    def take_data(self, data: EpisodicMemory) -> None:
        if not self.recipe.demonstrated:
            return super().take_data(data)
        self.update_statistics(data)
        self._keep_demonstrations([self._demonstrations, data] if self._demonstrations else [data])
        if not self.learns_rewards:  # no true reward may reach the agent
            self.demonstrations.update(self.demonstrations.ids(), reward=0.0)
            self.demonstrations.metadata = {}

    def _keep_demonstrations(self, parts: list[EpisodicMemory]) -> None:
        self._demonstrations = join_memories(
            parts,
            seed=int(self.rng.integers(2**63)),
            columns=self.memory.columns if self._extra_losses else {},
            gamma=self.memory.gamma,
            alpha=self.memory.alpha,
            merge=self.memory.merge,
        )

    # Saving

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "encoder": self.encoder.state_dict(),
            "absorbed": self._measured,
            "warm_started": self.warm_started,
            "updates_ahead": self._updates_ahead,
            "weights": self._weights(self.make.variables()),
            "architectures": self.make.architectures,
            "parts": {k: v.state_dict() for k, v in self._parts.items() if isinstance(v, Stateful)},
            "demonstrations": self._demonstrations and saving.contents(self._demonstrations),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if self.former_settings is not None and "architectures" not in state:
            self._rebuild(self.former_settings)  # the state is from when those were the defaults
        variables, weights = self.make.variables(), state["weights"]
        if UNSAVED in repr(self.resolved_settings()):  # it is to be looked at, and will not learn
            variables = _of_networks(variables)
            weights = {name: weights[name] for name in weights if name in variables}
        _require_alike(variables, weights)
        super().load_state_dict(state)
        self._measured = state["absorbed"]
        self._updates_ahead = state.get("updates_ahead", 0)
        self.load_acting_state(state | {"weights": weights})
        for name, saved in state.get("parts", {}).items():
            if isinstance(part := self._parts.get(name), Stateful):
                part.load_state_dict(saved)
        if kept := state.get("demonstrations"):
            columns = {name: rows.copy() for name, rows in kept["columns"].items()}
            self._demonstrations = saving.restore(EpisodicMemory, kept | {"columns": columns}, None)

    def _rebuild(self, settings: Mapping[str, Any]) -> None:
        """Make the networks again by those settings, and keep the memory."""
        memory, spaces = self.memory, (self.observation_space, self.action_space)
        Learner.__init__(self, *spaces, recipe=self.recipe, **settings)
        self.memory, self.former_settings = memory, None

    def snapshot(self) -> dict[str, Any] | None:
        wanted = {
            id(variable) for critic in self.algorithm.critics for variable in critic.variables
        }
        variables = {name: x for name, x in self.make.variables().items() if id(x) in wanted}
        weights = {name: _halved(values) for name, values in self._weights(variables).items()}
        return {"encoder": self.encoder.state_dict(), "weights": weights} if weights else None

    def warm_start(self, state: dict[str, Any]) -> None:
        """Networks that the other agent lacks stay new, and so do all optimizers."""
        variables, weights = _of_networks(self.make.variables()), state.get("weights", {})
        shared = {name.partition("/")[0] for name in variables.keys() & weights.keys()}
        if not shared:
            raise InputError("its agent has none of this one's networks")
        weights = {name: x for name, x in weights.items() if name.partition("/")[0] in shared}
        _require_alike(
            {k: v for k, v in variables.items() if k.partition("/")[0] in shared}, weights
        )
        self.load_acting_state({"encoder": state["encoder"], "weights": weights})
        pairs = [*self.make.followers, (self.greedy_policy, self.algorithm.policy)]
        loaded = {id(variables[name]) for name in weights}
        for follower, leader in pairs:
            if follower and leader and id(follower.variables[0]) not in loaded:
                follower.follow(leader, 1.0)
        self.load_acting_state(self.acting_state())
        self.warm_started = True

    def acting_state(self) -> dict[str, Any]:
        weights = self._weights(_of_networks(self.make.variables()))
        state = {"encoder": self.encoder.state_dict(), "weights": weights}
        return state | {"warm_started": self.warm_started}

    def load_acting_state(self, state: dict[str, Any]) -> None:
        self.encoder.load_state_dict(state["encoder"])
        self.warm_started = state.get("warm_started", self.warm_started)
        variables = self.make.variables()
        for name, values in state["weights"].items():
            variables[name].assign(np.asarray(values, variables[name].dtype.as_numpy_dtype))
        self.load_actors([network.packed().numpy() for network in self._acting_networks()])

    def _weights(self, variables: Mapping[str, Tensor]) -> dict[str, ndarray]:
        weights = {name: np.asarray(variable.numpy()) for name, variable in variables.items()}
        for name, values in weights.items():
            self.require_finite(name, values)
        return weights

    # Parts

    def own_parts(self) -> dict[str, Any]:
        """Any more of the user's parts that this kind of learner takes."""
        return {}

    def _load_parts(self) -> None:
        config = self.config
        for name in self.lacks:
            if getattr(config, name):
                raise InputError(f"this agent has no {name} that could be changed; leave it out")
        self.exploration = load_exploration(config.exploration)
        self.relabel = load_function("relabel", config.relabel, "memory, batch")
        self._annotate = load_function("annotate", config.annotate, "agent, steps")
        loaded = {
            name: load_function(f"the extra {name} loss", value, "networks, batch")
            for name, value in config.extra_losses.items()
        }
        self._extra_losses = {name: function for name, function in loaded.items() if function}

    def _attach_parts(self) -> None:
        self.make.require_all_used()
        names = {name for loss in self.algorithm.losses() for name in (loss.name, loss.also)}
        known = names & {"critic", "policy"}
        for name in self.config.extra_losses.keys() - known:
            has = " and ".join(sorted(map(str, known))) or "none"
            raise InputError(f"extra_losses has no place for {name!r}; this agent has {has}")
        self._parts: dict[str, Any] = {
            f"{name}_loss": function for name, function in self._extra_losses.items()
        }
        self._parts |= {"exploration": self.exploration, "relabel": self.relabel}
        self._parts |= {"annotate": self._annotate, "schedule": self.make.schedule}
        self._parts |= self.own_parts()
        for name, part in self._parts.items():
            if isinstance(part, Attachable):
                part.attach(self)
            if isinstance(part, HasVariables):
                self.make.keep(f"part_{name}", part)
        if self._annotate:
            for name, rows in self._annotate(self, self.memory.graph.blank(1)).items():
                self.memory.add_column(name, (np.asarray(rows).dtype, np.shape(rows)[1:]))

    def _networks(self) -> dict[str, Any]:
        critics = self.algorithm.critics
        own = {"critic": critics[0], "critics": critics} if critics else {}
        return {"policy": self.algorithm.policy} | own

    def _with_extras(self, loss: Loss, batch: Tensors) -> tuple[Tensor, Tensor]:
        total, other = loss.function(batch)
        for name, function in self._extra_losses.items():
            if name in (loss.name, loss.also):
                total += function(self._networks(), batch)
        return total, other

    def _acting_networks(self) -> list[Layers]:
        return list(dict.fromkeys(filter(None, [self.algorithm.policy, self.greedy_policy])))

    def _make_actors(self) -> None:
        """The one that explores, then the greedy one."""
        actors = [network.actor(self.make.device) for network in self._acting_networks()]
        self._actors: list[Any] = [actors[0], actors[-1]] if actors else [None, None]

    def _require_room(self) -> None:
        config, width = self.config, self.encoder.size
        weights = sum(a * b for a, b in itertools.pairwise((width, *config.hidden)))
        rows = config.batch_size * (self.round_updates + 1)
        for size, names in [
            (16 * weights, "hidden"),
            (rows * (width + 100), "batch_size, train_every or updates_per_step"),
        ]:
            if size > usable_ram():
                raise InputError(f"this needs over {size / 1e9:,.0f} GB of RAM; lower {names}")


def _require_alike(variables: Mapping[str, Tensor], weights: Mapping[str, ndarray]) -> None:
    for name in sorted(variables.keys() | weights.keys()):
        saved = weights[name].shape if name in weights else None
        wanted = tuple(variables[name].shape) if name in variables else None
        if saved != wanted:
            raise InputError(f"{name} was saved with shape {saved}; the settings give {wanted}")


def _halved(values: ndarray) -> ndarray:
    return values.astype(np.float16) if np.abs(values).max(initial=0) < 6e4 else values


def _of_networks(variables: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: variable for name, variable in variables.items() if "optimizer" not in name}

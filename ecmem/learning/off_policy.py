"""The off-policy round."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem import migrations
from ecmem.core.actions import extent_of, set_extent
from ecmem.core.batches import Batch
from ecmem.core.errors import InputError
from ecmem.core.settings import UNSAVED
from ecmem.exploration.explorers import SEARCH_COLUMN, describe_search
from ecmem.exploration.novelty import Novelty
from ecmem.exploration.ranging import RANGE_COLUMN, Ranging
from ecmem.learning.acting import ACTION_EXTENT, ActingCopy, acts_in_numpy
from ecmem.learning.agent import Agent
from ecmem.learning.config import OffPolicyConfig
from ecmem.learning.drawing import Bootstrap, Critic, Experience, Replay
from ecmem.learning.history import HISTORY_COLUMN, LearntHistory
from ecmem.learning.idle_inputs import IdleInputs
from ecmem.learning.learner import Learner, Metrics
from ecmem.learning.updater import OffPolicyUpdater
from ecmem.learning.values.bound import ValueBound
from ecmem.learning.values.deadline import DEADLINE_COLUMN, describe_deadline, find_deadline
from ecmem.learning.values.noise_guard import NOISE_GUARD_COLUMN, NoiseGuard
from ecmem.learning.values.scale import ValueScale, ValueSettings
from ecmem.learning.values.targets import Targets
from ecmem.memory import sweeping
from ecmem.memory.episodic import EpisodicMemory, RelabelFunction, rewards_of
from ecmem.memory.graph import Stream
from ecmem.memory.hindsight import Hindsight
from ecmem.memory.redistribution.methods import load_method
from ecmem.policy.calls import action_at
from ecmem.policy.perceptron import NumpyPerceptron
from ecmem.returns.rules import Rule


class OffPolicy(Learner):
    """In each round the targets of K batches are made at once, and then K updates run together."""

    Config = OffPolicyConfig
    takes_workers = True
    takes_payments = True

    config: OffPolicyConfig
    updater: OffPolicyUpdater
    _evaluated: sweeping.ValueFunction | None = None  # within `valuing_once`

    def extend_policy(self, seed: int) -> None:
        self.ranging = None
        explores_as_built = self.policy.codec is self.actions and not self.parts.exploration
        if self.config.narrow_amounts and explores_as_built and not self.shard_count:
            self.ranging = Ranging.of(self.actions, self.config.warmup_steps)
        self.history = LearntHistory(self, seed)

    def act(
        self,
        obs: Any,
        deterministic: bool = False,
        mask: ArrayLike | None = None,
        stream: Stream | None = None,
    ) -> Any:
        """An action for `env.step`, by any history of the episode that `observe` has been given.

        Args:
            obs: one observation.
            deterministic: whether to take the greedy action, and draw no random number.
            mask: the actions that are allowed.
            stream: which of several environments it is from. By default it is the one whose last
                step led to `obs`. Those that show the same observation are taken in turn.
        """
        if self.history.twin is None:
            return super().act(obs, deterministic, mask)
        batch = self.obs_fields.batch_of_one(obs)
        allowed = self.mask_at(obs, mask)
        masks = None if allowed is None else allowed[None]
        state = self.history.state_at(batch, stream)
        rng = None if deterministic else self.rng
        return action_at(self.policy(batch, state, masks, rng).action, 0)

    def update(self) -> Metrics:
        if self.ranging:
            self.ranging.learn(self.memory.graph, self.steps)
        return super().update()

    def run_round(self) -> Metrics:
        stored = self.experience
        if self.config.hindsight and not self.bootstrap.hindsight:
            raise InputError("hindsight needs the environment's rewards; call agent.attach(env)")

        # Take in the new steps. Those of shards were counted on their way there.
        if not self.shards:
            self.update_statistics()
        method = self.parts.redistribute
        credit_metrics = stored.memory.update_credit(method) if method else {}
        if self.demonstrations:
            self.demonstrations.graph.declare_masks(self.memory.columns)

        # Draw, bootstrap and sweep. With a history the twin does, as its targets know more.
        self.history.reconsider()
        if self.history.twin:
            metrics = self.history.run_round()
        else:
            metrics = self.learn_from(self.draw(stored), stored)
        range_metrics = self.ranging.metrics() if self.ranging else {}
        return metrics | credit_metrics | range_metrics | self.history.metrics()

    def draw(self, stored: Experience) -> Batch:
        """The steps of a round's updates, with their targets."""
        self.seek_deadline()
        return self.replay.draw(stored, self.round_updates * self.config.batch_size)

    def seek_deadline(self) -> None:
        """Tell the critic of any deadline. A twin's inputs begin with the memory's own."""
        if self.config.find_deadline and not self.encoder.images:
            self.bootstrap.critic.deadline = find_deadline(self.memory)

    def learn_from(self, batch: Batch, stored: Experience) -> Metrics:
        """Make a round's updates from a batch that was drawn from those steps."""
        config = self.config
        count = self.round_updates

        # The parts that adapt see what was drawn.
        self.exploration.learn(batch, self.memory.graph, self.steps, config.gamma)
        credited = self.memory.graph.has_credit_in_use()
        self.value_scale.learn(batch, credited, relabelled=bool(self.bootstrap.relabel))
        if self.value_bound:
            self.value_bound.learn(batch, config.gamma, self.updates)
            self.noise_guard.overestimated = self.value_bound.overestimated
            self.noise_guard.noisy_rewards = self.memory.graph.has_noisy_rewards()

        # Update the networks, and move the target networks.
        rows = self._scaled_inputs(batch)
        if self.idle_inputs:
            self.idle_inputs.learn(batch["id"], rows)
        more = self.algorithm.more_inputs(batch, count)
        outcome = self.updater.run(rows, config.batch_size, more, self.steps - config.warmup_steps)
        self.value_scale.polyak_update(self.updater.polyak_rate(count))
        self.updates += count
        if config.prioritized and not self.history.twin:
            self.replay.prioritize(stored, batch, outcome.errors.ravel() * self.value_scale.online)

        return {
            **self.updater.metrics(outcome),
            "target": float(batch["target"].mean()),
            **self.exploration_metrics(),
            **self.value_scale.metrics(),
            **(self.value_bound.metrics() if self.value_bound else {}),
            **self.noise_guard.metrics(),
            **self._deadline_metrics(),
            **self._algorithm.metrics(),
            **(self.idle_inputs.metrics() if self.idle_inputs else {}),
        }

    def _deadline_metrics(self) -> Metrics:
        if not self.config.find_deadline:
            return {}
        return {DEADLINE_COLUMN: float(self.bootstrap.critic.deadline is not None)}

    def exploration_metrics(self) -> Metrics:
        return {} if self.policy.custom else self.exploration.metrics(self.steps)

    def critiqued(self, batch: Batch) -> dict[str, ndarray]:
        return self.history.critiqued(batch) or super().critiqued(batch)

    def _scaled_inputs(self, batch: Batch) -> dict[str, ndarray]:
        """The rows of the round's updates, with targets and rewards on the critics' scale."""
        scale = self.value_scale.online
        rows = self.inputs_of(batch)
        targets = (batch["target"] / scale).astype(np.float32)
        rows["target"] = targets.reshape(len(targets), -1)
        rows["weight"] = (batch["weight"] / (batch["weight"].mean() or 1)).astype(np.float32)
        if "reward" in rows:  # for `extra_losses`
            rows["reward"] /= scale
        return rows

    def describe_switch(self, column: str, on: bool) -> str | None:
        if column == SEARCH_COLUMN:
            return describe_search(on)
        if column == DEADLINE_COLUMN:
            return describe_deadline(on)
        if column == RANGE_COLUMN and self.ranging:
            return self.ranging.describe()
        if column == HISTORY_COLUMN:
            return self.history.describe()
        if self.history.twin:
            return self.history.twin.describe_switch(column, on)
        if column == NOISE_GUARD_COLUMN:
            return self.noise_guard.describe()
        return self._algorithm.describe_switch(column, on)  # `algorithm` would wait for the round

    # Building

    def make_updater(self) -> OffPolicyUpdater:
        return OffPolicyUpdater(self.config, self.algorithm, self.parts, self.config.prioritized)

    def build(self) -> None:
        config = self.config
        algorithm = self.algorithm
        given = self.recipe.targets
        assert given
        assert self.recipe.replay
        usual_values = algorithm.usual_blend, self.exploration.uses_epsilon
        targets = given.settled(*usual_values)
        targets.require_suitable(self.actions, len(algorithm.critics))
        self.parts.target_rule = targets.rule.function
        self.parts.redistribute = load_method(targets.redistribute)
        relabel = self._make_relabel()

        values = self.recipe.values or ValueSettings(scale_values=False, cap_values=False)
        self.value_scale = ValueScale(values.scale_values and not algorithm.fixed_value_range)
        # The bound is made of the drawn rewards, which must be the ones that the targets sum.
        sees_rewards = self.learns_rewards and (targets.draws_chains or not relabel)
        self.value_bound = ValueBound() if values.cap_values and sees_rewards else None
        guarded = given.against_noise().settled(*usual_values) if self.value_bound else targets
        self.noise_guard = NoiseGuard(targets, guarded)

        rows = targets.rows_evaluated(self.round_updates * config.batch_size)
        critic = Critic(algorithm, self.critiqued, self.value_scale, self.value_bound, rows)
        self.bootstrap = Bootstrap(config, self.noise_guard, critic, relabel)
        self.replay: Replay = self.recipe.replay.make(self.bootstrap)
        self.shard_count = self.replay.shard_count

        self.idle_inputs = None
        draws_own_steps = not (self.shard_count or self.recipe.demonstrated)
        if values.drop_idle_inputs and draws_own_steps and IdleInputs.suits(algorithm):
            self.idle_inputs = IdleInputs(algorithm, self.round_updates)

        guides = config.hindsight, self.bootstrap.relabel, self.parts.exploration
        self.exploration.guided = any(guides) or self.recipe.demonstrated
        can_relabel_goals = self.replay.takes_hindsight and targets.draws_chains
        if config.hindsight and not (can_relabel_goals and self.learns_rewards):
            raise InputError("hindsight needs n-step or windowed targets; use td3 or em-td3")

    def _make_relabel(self) -> RelabelFunction | None:
        """The user's `relabel`, and on top of it any novelty bonus."""
        parts = self.parts
        if not self.config.novelty:
            return parts.relabel
        novelty = parts.novelty = Novelty(self.config.novelty, self.observation_space)

        def with_novelty(memory: EpisodicMemory, batch: Batch) -> ndarray:
            return novelty(memory, batch | {"reward": parts.rewards(memory, batch)})

        return with_novelty

    @property
    def targets(self) -> Targets:
        """The targets that are in force, with a value for every setting that is "auto"."""
        return self.noise_guard.targets

    @property
    def experience(self) -> Experience:
        """What the next round learns from."""
        updates = range(self.updates, self.updates + self.round_updates)
        return Experience(self.shards or self.memory, self.demonstrations, updates, self._recent)

    @property
    def _recent(self) -> int:
        """`recent_steps`, once that many are the agent's own. Data has no order of merit."""
        config = self.config
        if config.prioritized or self.shards or self.offline_steps is None:
            return 0
        own_steps = self.steps - self.offline_steps
        return config.recent_steps if own_steps >= config.recent_steps else 0

    @property
    def round_updates(self) -> int:
        return round(self.config.train_every * self.config.updates_per_step)

    def updates_due(self) -> int:
        return super().updates_due() + self.replay.pretrain_updates

    def attach(self, env: gymnasium.Env) -> None:
        if self.config.hindsight:
            self.bootstrap.hindsight = Hindsight(env, self.config.hindsight)

    def take_data(self, data: EpisodicMemory) -> None:
        super().take_data(data)
        if self.ranging:  # data may show good use of any amount
            self.ranging.end_trial()
        if self.demonstrations:
            self.replay.prepare(self.demonstrations)
        if self.replay.pretrain_updates:
            self.update()

    def adopt_settings(self) -> None:
        super().adopt_settings()
        if self.history.twin:
            self.history.twin.adopt_settings()
        if not self.ranging:
            set_extent(self.actions, None)
        if not self.targets.redistribute:
            self.memory.graph.forget_credit()
        if self.demonstrations:
            self.replay.prepare(self.demonstrations)

    # State

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "value_bound": self.value_bound.state_dict() if self.value_bound else None,
            "noise_guard": self.noise_guard.state_dict(),
            "idle_inputs": self.idle_inputs.state_dict() if self.idle_inputs else None,
            "ranging": self.ranging.state_dict() if self.ranging else None,
            "history": self.history.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state | {"history": None})
        self._load_bound(state)
        if self.idle_inputs and state.get("idle_inputs"):
            self.idle_inputs.load_state_dict(state["idle_inputs"])
        if self.ranging:
            self.ranging.load_state_dict(state.get("ranging"))
        self.history.load_state_dict(state.get("history"))

    def warm_start(self, state: dict[str, Any]) -> None:
        super().warm_start(state | {"history": None})
        self._load_bound(state)
        if self.ranging:
            self.ranging.load_state_dict(None)
        self.history.warm_start(state.get("history"))

    def acting_state(self) -> dict[str, Any]:
        return super().acting_state() | {"history": self.history.described(OffPolicy.acting_state)}

    def load_acting_state(self, state: dict[str, Any]) -> None:
        super().load_acting_state(state)
        self.history.load_acting_state(state.get("history"))
        self.history.load_snapshot(state.get("earlier_history"))

    def snapshot(self) -> dict[str, Any] | None:
        state = super().snapshot()
        if state is None:
            return None
        return state | {"earlier_history": self.history.described(OffPolicy.snapshot)}

    def _load_bound(self, state: dict[str, Any]) -> None:
        state = migrations.learner(state)
        if self.value_bound:
            self.value_bound.load_state_dict(state.get("value_bound"))
        if state.get("value_bound"):
            self.noise_guard.load_state_dict(state["noise_guard"])

    # Workers

    def steps_at_once(self) -> int:
        every = self.config.train_every
        return every - (self.steps - self.config.warmup_steps) % every

    def observe_steps(self, steps: Batch, streams: Sequence[Stream]) -> None:
        if not self.learns_rewards:
            steps = {name: rows for name, rows in steps.items() if name != "pending"}
            steps["reward"] = np.zeros(len(streams))
        self.memory.graph.add_runs(steps, streams)
        self.steps += len(streams)

    def explorer(self) -> Callable[..., Agent] | None:
        """Ape-X's workers need the critics too, for first priorities, and so may a user's parts."""
        needs_more = self.shard_count or self.config.exploration or self.config.annotate
        if needs_more or not acts_in_numpy(self.recipe, self.action_space):
            return None
        return partial(ActingCopy.for_worker, self.recipe)

    def exploring_state(self) -> dict[str, Any]:
        network = self.updater.acting_networks[0]
        assert isinstance(network, NumpyPerceptron)
        return {
            "encoder": self.encoder.state_dict(),
            ACTION_EXTENT: extent_of(self.actions),
            "weights": network.weights.packed,
            "exploration": self.exploration.state_dict(),
            "history": self.history.described(OffPolicy.exploring_state),
        }

    def explore_as(self, worker: int, workers: int) -> None:
        if self.config.exploration is None:  # a user's part comes first
            self.policy.custom = self.replay.exploration(self.actions, worker, workers)

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        return super().annotate(chunk) | self.replay.annotate(chunk)

    # For pictures

    @contextmanager
    def valuing_once(self) -> Iterator[None]:
        graph = self.memory.graph
        if self._can_sweep() and not graph.merge:  # which has fewer nodes than steps to value
            self._evaluated = sweeping.evaluated(graph, self._value_fn(), self._whole_rule())
        try:
            yield
        finally:
            self._evaluated = None

    def sweep(self) -> None:
        if self._can_sweep():
            (self.history.twin or self).replay.sweep(self.memory, self._value_fn())

    def reach(self) -> ndarray | None:
        if not self._can_sweep():
            return None
        rule = self._whole_rule()
        return self.memory.reach(self._value_fn(), rule=rule, relabel=self.bootstrap.relabel)

    def one_step_targets(self) -> ndarray | None:
        if not self._can_sweep():
            return None
        graph = self.memory.graph
        rewards = rewards_of(self.memory, self.bootstrap.relabel)
        targets = sweeping.targets(graph, self._value_fn(), Rule("one-step"), rewards)
        return graph.oldest_first(targets.reshape(len(targets), -1).mean(axis=1))

    def _value_fn(self) -> sweeping.ValueFunction:
        if self._evaluated:
            return self._evaluated
        learner = self.history.twin or self
        learner.memory = self.memory
        learner.seek_deadline()
        return self.history.value_fn() if self.history.twin else self.bootstrap.value_fn

    def _whole_rule(self) -> Rule:
        return (self.history.twin or self).replay.whole_rule()

    def _can_sweep(self) -> bool:
        """Whether it has all that made its targets. If not, the stored ones are the true ones."""
        return not self.targets.is_unsaved and self.config.relabel != UNSAVED

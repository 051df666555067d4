"""The off-policy round: credit, draw with targets, update, move target networks, set priorities."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ecmem.batches import Batch
from ecmem.errors import InputError
from ecmem.learners.acting import ActingParts
from ecmem.learners.agent import Agent
from ecmem.learners.learner import Learner, Metrics
from ecmem.learners.networks import is_built_in
from ecmem.memory import sweeping
from ecmem.memory.episodic import EpisodicMemory, RelabelFunction, rewards_of
from ecmem.memory.graph import Stream
from ecmem.memory.hindsight import Hindsight
from ecmem.networks.xla import Tensors
from ecmem.parts.novelty import Novelty
from ecmem.parts.targets import Drawable, NextValues, Targets
from ecmem.returns.rules import Rule
from ecmem.settings import UNSAVED, Settings, setting
from ecmem.spaces.actions import ActionScale

LEAST_PRIORITY = 1e-3


@dataclass(frozen=True)
class OffPolicySettings(Settings):
    critic_norm: bool = setting(True, "Normalise the critics' hidden layers.")
    updates_per_step: float = setting(1.0, "Updates for each environment step.", above=0)
    tau: float = setting(0.01, "How far target networks move for each update.", above=0, most=1)
    prioritized: bool = setting(True, "Draw steps by the size of their last error.")
    priority_beta: float = setting(0.4, "The power of the importance weights.", least=0, most=1)
    hindsight: bool = setting(False, "In a goal environment, learn from goals that were achieved.")
    hindsight_share: float = setting(0.8, "The share of draws that get one.", least=0, most=1)
    policy_average: int = setting(
        0, "The greedy policy averages the weights of about so many steps.", least=0
    )
    novelty: float = setting(
        0.0, "The weight of a bonus for places that the memory has seldom seen; try 1.", least=0
    )


class OffPolicy(Learner):
    """In each round the targets of K batches are made at once, then K updates run in one call."""

    Options = OffPolicySettings
    takes_workers = True

    hindsight: Hindsight | None = None
    novelty: Novelty | None = None

    @property
    def options(self) -> OffPolicySettings:
        return self.groups[OffPolicySettings]

    @property
    def targets(self) -> Targets:
        return self.groups[self.recipe.targets]

    def run_round(self) -> Metrics:
        if self.options.hindsight and not self.hindsight:
            raise InputError("hindsight needs the environment's rewards; call agent.attach(env)")
        self.replay.update_statistics()
        credit = self.replay.update_credit() if self.targets.redistribute else {}
        batch = self.replay.draw(self.round_updates * self.config.batch_size)
        metrics, errors = self.learn(batch)
        if self.options.prioritized:
            self.replay.prioritize(batch, errors)
        return metrics | credit

    def draw_from(self, memory: Drawable, rows: int) -> Batch:
        """Rows with fresh targets."""
        options = {"prioritized": self.options.prioritized, "beta": self.options.priority_beta}
        changes = {"hindsight": self.hindsight, "relabel": self.rewards}
        given = {name: part for name, part in changes.items() if part}
        return self.targets.draw(memory, rows, self.next_values, **options, **given)

    @property
    def rewards(self) -> RelabelFunction | None:
        """What gives the rewards to learn from: any `relabel` part, and then any novelty."""
        if not (novelty := self.novelty):
            return self.relabel
        return lambda memory, batch: novelty(
            memory, batch | {"reward": self.relabelled(batch, memory)}
        )

    def fit_relabelling(self) -> None:
        super().fit_relabelling()
        if self.novelty:
            self.novelty.fit(self.memory)

    def next_values(self, next_obs: Any, next_action: Any = None) -> NextValues:
        """`Algorithm.next_values` at the environment's observations."""
        features = self.encoder(next_obs)
        found = self._next_values(features, self.algorithm.target_noise(len(features)))
        self.require_finite("a value", found["values"])
        distance = None
        if next_action is not None:
            distance = self.actions.distance(found["action"], self.actions.encode(next_action))
        return NextValues(found["values"], distance, found.get("bonus"))

    def learn(self, batch: Batch) -> tuple[Metrics, ndarray]:
        """Run an update for every `batch_size` rows; return metrics, and each row's error."""
        size, rows = self.config.batch_size, len(batch["target"])
        inputs = self.inputs_of(batch) | {
            "target": batch["target"].astype(np.float32).reshape(rows, -1),
            "weight": (batch["weight"] / batch["weight"].mean()).astype(np.float32),
        }
        more = self.algorithm.more_inputs(batch, rows // size)
        if self.options.policy_average:
            more["average_rate"] = np.full(rows // size, self._average_rate(), np.float32)
        outcome = self.fit(self._round, inputs, size, **more)
        self.updates += rows // size
        metrics = {"critic_loss": outcome.loss, "target": float(batch["target"].mean())}
        if outcome.delayed_loss is not None:
            metrics["policy_loss"] = outcome.delayed_loss
        return metrics, outcome.errors.ravel()

    def _move_target_networks(self, batches: Tensors) -> None:
        # A round's targets are made before it, so these make its K moves as one.
        rate = 1 - (1 - self.options.tau) ** batches["obs"].shape[0]
        for follower, leader in self.make.followers:
            follower.follow(leader, rate)
        if self.options.policy_average and self.greedy_policy and self.algorithm.policy:
            self.greedy_policy.follow(self.algorithm.policy, batches["average_rate"][0])

    def _average_rate(self) -> float:
        """Early on the average is shorter, so that it does not lag behind a policy that is new."""
        steps = min(self.options.policy_average, (self.steps - self.config.warmup_steps) / 8)
        return min(self.config.train_every / max(steps, 1), 1)

    def build(self) -> None:
        recipe, policy = self.recipe, self.algorithm.policy
        self.replay: Replay = recipe.replay(self.groups[recipe.replay.Config], self)
        draws_plainly = self.replay.takes_hindsight and self.targets.draws_chains
        if self.options.hindsight and not (draws_plainly and self.learns_rewards):
            raise InputError("hindsight needs n-step or windowed targets; use td3 or em-td3")
        if self.targets.rule.name == "twin" and len(self.algorithm.critics) < 2:
            raise InputError("the twin rule needs two critics; use max, lean or blend, or em-td3")
        if self.options.policy_average and policy:
            self.greedy_policy = self.make.keep("average_policy", policy.clone())
        if self.options.novelty:
            self.novelty = Novelty(self.options.novelty, self.observation_space)
        self._round = self.fuse(self.algorithm.losses(), self._move_target_networks)
        rows = self.targets.rows_evaluated(self.round_updates * self.config.batch_size)
        self._next_values = self.in_chunks("next_values", rows)

    @property
    def round_updates(self) -> int:
        every, rate = self.config.train_every, self.options.updates_per_step
        if not math.isclose(count := round(every * rate), every * rate):
            raise InputError(
                f"train_every ({every}) times updates_per_step ({rate}) must be a whole number of "
                f"updates; try train_every={Fraction(rate).limit_denominator(10**6).denominator}"
            )
        return count

    def updates_due(self) -> int:
        return super().updates_due() + self.replay.pretrain_updates

    def make_memory(self, **options: Any) -> EpisodicMemory:
        return super().make_memory(merge=self.targets.as_dict().get("merge"), **options)

    def own_parts(self) -> dict[str, Any]:
        return {"target_rule": self.targets.rule.function, "novelty": self.novelty}

    def attach(self, env: Any) -> None:
        if self.options.hindsight:
            self.hindsight = Hindsight(env, self.options.hindsight_share)

    def take_data(self, data: EpisodicMemory) -> None:
        super().take_data(data)
        self.replay.take_demonstrations()

    def act(self, obs: Any, deterministic: bool = False) -> Any:
        if self.warming_up and not deterministic and isinstance(self.actions, ActionScale):
            self.obs_fields.flatten(obs)  # a bad one is refused all the same
            return self.actions.decode(self.rng.uniform(-1, 1, self.actions.size))
        return super().act(obs, deterministic)

    def steps_at_once(self) -> int:
        every = self.config.train_every
        return every - (self.steps - self.config.warmup_steps) % every

    def observe_steps(self, steps: Batch, streams: Sequence[Stream]) -> None:
        unpaid = {} if self.learns_rewards else {"reward": np.zeros(len(streams))}
        self.memory.graph.add_runs(steps | unpaid, streams)
        self.steps += len(streams)

    def explorer(self) -> Callable[..., Agent] | None:
        """Ape-X's workers need the critics too, for first priorities."""
        algorithm, config = self.algorithm, self.config
        parts = config.policy_network, config.critic_network, config.exploration, config.annotate
        acts_alone = is_built_in(type(algorithm)) and algorithm.acts_with
        if not acts_alone or any(parts) or self.shard_count:
            return None
        attributes = {name: getattr(algorithm, name) for name in algorithm.acts_with}
        return ActingParts(type(algorithm), attributes, self._actors[0], self.encoder).make

    def exploring_state(self) -> dict[str, Any]:
        state = {"encoder": self.encoder.state_dict(), "weights": self._actors[0].weights}
        return state | {"warm_started": self.warm_started}

    def sweep(self) -> None:
        if self._can_sweep():
            self.replay.sweep()

    def reach(self) -> ndarray | None:
        if not self._can_sweep():
            return None
        value_fn = self.targets.value_fn(self.next_values)
        return self.memory.reach(value_fn, rule=self.replay.whole_rule(), relabel=self.rewards)

    def one_step_targets(self) -> ndarray | None:
        if not self._can_sweep():
            return None
        graph, value_fn = self.memory.graph, self.targets.value_fn(self.next_values)
        rewards = rewards_of(self.memory, self.rewards)
        found = sweeping.targets(graph, value_fn, Rule("one-step"), rewards)
        return graph.oldest_first(found.reshape(len(found), -1).mean(axis=1))

    def explore_as(self, worker: int, workers: int) -> None:
        self.replay.explore_as(worker, workers)

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        return super().annotate(chunk) | self.replay.annotate(chunk)

    def _can_sweep(self) -> bool:
        """Without a part that made them, the stored targets are the true ones."""
        return UNSAVED not in (self.settings.get("target_rule"), self.config.relabel)


class Replay:
    """What a round's rows are drawn from: here, the agent's own memory.

    Agents that draw from demonstrations, from shards or by neighbours subclass this.
    """

    Config: ClassVar[type[Settings]] = Settings
    demonstrated: ClassVar[bool] = False
    learns_rewards: ClassVar[bool] = True
    takes_hindsight: ClassVar[bool] = True
    default_workers: ClassVar[int] = 0
    pretrain_updates = 0

    def __init__(self, config: Any, agent: OffPolicy) -> None:
        self.config = config
        self.agent = agent

    def draw(self, rows: int) -> Batch:
        return self.agent.draw_from(self.agent.memory, rows)

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        self.agent.memory.update_priorities(batch["id"], errors + LEAST_PRIORITY)

    def update_statistics(self) -> None:
        self.agent.update_statistics()

    def update_credit(self) -> Metrics:
        return self.agent.memory.update_credit()

    def sweep(self) -> None:
        agent = self.agent
        value_fn = agent.targets.value_fn(agent.next_values)
        agent.memory.sweep(value_fn, rule=self.whole_rule(), relabel=agent.rewards)

    def whole_rule(self) -> Rule:
        """The rule by which a sweep makes the targets that `draw` does."""
        return self.agent.targets.rule

    def take_demonstrations(self) -> None:
        """Be told that the agent has been given data."""

    def explore_as(self, worker: int, workers: int) -> None:
        """As `Agent.explore_as`."""

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        return {}

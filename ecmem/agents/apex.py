"""Ape-X: Horgan et al. (2018), "Distributed Prioritized Experience Replay", over a base agent.

Each worker explores by its own amount, and gives its steps their first priorities. The learner
draws from `shards`, which `ecmem.distributed` provides. With `workers=0` this is the base agent.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.overlays import OverlaySettings
from ecmem.batches import Batch
from ecmem.errors import InputError
from ecmem.learners.learner import Metrics
from ecmem.learners.off_policy import LEAST_PRIORITY, OffPolicy, Replay
from ecmem.learners.recipe import Recipe
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.sampling import read_ahead
from ecmem.settings import setting
from ecmem.spaces.actions import ActionScale, Choices


@dataclass(frozen=True)
class ApeXSettings(OverlaySettings):
    shards: int = setting(
        2, "The actors that the memory is spread over; one a worker at most.", least=1
    )
    most_exploration: float = setting(
        0.4, "The first worker's ε, or its noise's deviation.", above=0, most=1
    )


class ApeX(Replay):
    Config = ApeXSettings
    BASES = "dqn, td3, ddpg, sac or their em- twins"
    default_workers = 2
    takes_hindsight = False

    config: ApeXSettings

    @staticmethod
    def suits(base: Recipe) -> bool:
        return base.replay is Replay and not base.needs_data

    @staticmethod
    def defaults_over(base: Recipe) -> dict[str, Any]:
        return {"prioritized": True} | ({"n_step": 3} if "n_step" in base.setting_names() else {})

    def __init__(self, config: ApeXSettings, agent: OffPolicy) -> None:
        if not agent.targets.draws_chains:
            raise InputError(
                "a shard cannot sweep the whole memory; use em-td3 or em-dqn, unmerged"
            )
        super().__init__(config, agent)
        agent.shard_count = config.shards

    @property
    def memory(self) -> Any:
        return self.agent.shards or self.agent.memory

    def explore_as(self, worker: int, workers: int) -> None:
        """ε^(1 + 7·i / (N - 1)) as in the paper. A deviation falls less far, by the power of 3."""
        actions = self.agent.actions
        power = 2 if isinstance(actions, ActionScale) else 7
        amount = self.config.most_exploration ** (1 + power * worker / max(workers - 1, 1))

        def explore(action: Any, obs: Any, step: int, rng: np.random.Generator) -> Any:
            if isinstance(actions, ActionScale):
                return actions.decode(rng.normal(actions.encode(action[None])[0], amount))
            assert isinstance(actions, Choices)
            return actions.decode(rng.integers(actions.size)) if rng.random() < amount else action

        if self.agent.config.exploration is None:  # a user's own part comes first
            self.agent.exploration = explore

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        """Each step's first priority: its n-step error, by the worker's own networks."""
        agent, graph = self.agent, chunk.graph
        steps = read_ahead(graph, graph.live_slots(chunk.ids()), agent.settings.get("n_step", 1))
        onward = agent.next_values(steps["next_obs"]).values.min(axis=1)
        errors = steps["reward"] + steps["discount"] * onward - agent.values(steps)
        return {"priority": np.abs(errors) + LEAST_PRIORITY}

    def update_statistics(self) -> None:
        if not self.agent.shards:  # else the steps were counted on their way there
            super().update_statistics()

    def update_credit(self) -> Metrics:
        return self.memory.update_credit()

    def draw(self, rows: int) -> Batch:
        return self.agent.draw_from(self.memory, rows)

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        self.memory.update_priorities(batch["id"], errors + LEAST_PRIORITY)

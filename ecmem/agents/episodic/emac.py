"""EMAC: Kuznetsov and Filchenkov (2021), "Solving Continuous Control with Episodic Memory".

DDPG, whose critic is also drawn to the returns that followed the nearest stored steps:
(1 - α)·(Q - y)² + α·(Q - Q_M)², which has the gradient of regressing on (1 - α)·y + α·Q_M.
Steps are prioritized by their return.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ecmem.core.batches import Batch
from ecmem.core.settings import Settings, setting
from ecmem.learning.drawing import Experience, Replay
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.link_embedding import REFRESH_UPDATES
from ecmem.memory.sweeping import ValueFunction, whole_returns


@dataclass(frozen=True)
class EMACSettings(Settings):
    memory_weight: float = setting(0.1, "α: the neighbours' share of a target.", least=0, most=1)
    neighbours: int = setting(2, "The stored steps that an estimate is made of.", least=1)
    embedding_size: int = setting(4, "The width that embeddings are projected to.", least=1)
    embedding: str = setting(
        "inputs",
        "Where neighbours are sought: inputs, the critic's features, or a learned embedding.",
        choices=("inputs", "critic", "learned"),
    )
    refresh_every: int = setting(
        5000, "Updates between refreshes of a critic's or a learned embedding.", least=1
    )


class EMAC(Replay):
    Config = EMACSettings
    takes_hindsight = False

    config: EMACSettings

    def draw(self, stored: Experience, rows: int) -> Batch:
        memory = stored.memory
        refresh_due = stored.updates.start % self.config.refresh_every < len(stored.updates)
        self._embed_steps(memory, refresh=refresh_due)
        batch = super().draw(stored, rows)
        returns = self.returns(memory)
        batch["target"] = self._mixed_targets(memory, batch, returns)
        batch["merit"] = returns[batch["id"] - memory.ids()[0]] - returns.min()
        return batch

    def prioritize(self, stored: Experience, batch: Batch, errors: ndarray) -> None:
        super().prioritize(stored, batch, batch["merit"])

    def sweep(self, memory: EpisodicMemory, value_fn: ValueFunction) -> None:
        super().sweep(memory, value_fn)
        if len(memory):
            self._embed_steps(memory, refresh=False)
            targets = self._mixed_targets(memory, memory.get(memory.ids()), self.returns(memory))
            memory.update(memory.ids(), target=targets)

    def returns(self, memory: EpisodicMemory) -> ndarray:
        """Each step's return, oldest first.

        The paper plays on past a time limit. Here the critic values what was not seen.
        """
        return memory.graph.oldest_first(whole_returns(memory.graph, self.bootstrap.value_fn))

    def _mixed_targets(self, memory: EpisodicMemory, batch: Batch, returns: ndarray) -> ndarray:
        """(1 - α)·y + α·Q_M [N], where Q_M weighs the neighbours' returns by exp(-distance²)."""
        count = min(self.config.neighbours, len(memory))
        neighbours = memory.nearest(batch["obs"], count, action=batch["action"])
        squared_distances = neighbours["distance"].astype(float) ** 2
        weights = np.exp(squared_distances[:, :1] - squared_distances)
        neighbour_returns = returns[neighbours["id"] - memory.ids()[0]]
        episodic_values = np.average(neighbour_returns, axis=1, weights=weights)
        return batch["target"] + self.config.memory_weight * (episodic_values - batch["target"])

    def _embed_steps(self, memory: EpisodicMemory, refresh: bool) -> None:
        kind = self.config.embedding
        size = self.config.embedding_size
        if kind == "critic":
            memory.embed(self._features, size=size, refresh=refresh)
        elif kind == "inputs":
            memory.embed(size=size, with_action=True, refresh=False)
        elif refresh or not memory.neighbours.learnt:
            memory.learn_embedding(size=size, updates=REFRESH_UPDATES, with_action=True)

    def _features(self, batch: Batch) -> ndarray:
        return self.bootstrap.critic.of_steps(batch)["features"]

"""EMAC: Kuznetsov and Filchenkov (2021), "Solving Continuous Control with Episodic Memory".

DDPG, whose critic is also drawn to the returns that followed the nearest stored steps:
(1 - α)·(Q - y)² + α·(Q - Q_M)², which has the gradient of regressing on (1 - α)·y + α·Q_M.
Steps are prioritized by their return.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ecmem.agents.off_policy.ddpg import DDPG, DDPGConfig
from ecmem.memory.graph import Batch
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class EMACConfig(DDPGConfig):
    priority_alpha: float = changed(DDPGConfig, "priority_alpha", 0.5)
    priority_beta: float = changed(DDPGConfig, "priority_beta", 0.0)
    memory_weight: float = setting(0.1, "α: the neighbours' share of a target.", least=0, most=1)
    neighbours: int = setting(2, "The stored steps that an estimate is made of.", least=1)
    embedding_size: int = setting(4, "The width that embeddings are projected to.", least=1)
    embedding: str = setting(
        "inputs",
        "What is projected: the observation and action, or the critic's features.",
        choices=("inputs", "critic"),
    )
    refresh_every: int = setting(
        5000, "Updates between refreshes of the critic's embeddings.", least=1
    )


class EMAC(DDPG):
    Config = EMACConfig
    takes_hindsight, draws_by_itself = False, True

    def draw(self, rows: int) -> Batch:
        config = self.config
        self._embed_steps(refresh=self.updates % config.refresh_every < config.round_updates)
        batch, returns = super().draw(rows), self.returns()
        batch["target"] = self._with_neighbours(batch, returns)
        return batch | {"merit": returns[batch["id"] - self.memory._store.first_id] - returns.min()}

    def sweep(self) -> None:
        super().sweep()
        if len(self.memory):
            self._embed_steps(refresh=False)
            steps = self.memory.get(self.memory.ids())
            self.memory.update(steps["id"], target=self._with_neighbours(steps, self.returns()))

    def _embed_steps(self, refresh: bool) -> None:
        learnt = self.config.embedding == "critic"
        self.memory.embed(
            self.embed if learnt else None,
            size=self.config.embedding_size,
            with_action=True,
            refresh=learnt and refresh,
        )

    def _with_neighbours(self, batch: Batch, returns: ndarray) -> ndarray:
        """(1 - α)·y + α·Q_M."""
        config, memory = self.config, self.memory
        count = min(config.neighbours, len(memory))
        near = memory.nearest(batch["obs"], count, action=batch["action"])
        squares = near["distance"].astype(float) ** 2
        weights = np.exp(squares[:, :1] - squares)
        remembered = np.average(returns[near["id"] - memory._store.first_id], 1, weights)
        return batch["target"] + config.memory_weight * (remembered - batch["target"])

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        super().prioritize(batch, batch["merit"])

    def returns(self) -> ndarray:
        """Each step's return, oldest first.

        The paper plays on past a time limit. Here the critic values what was not seen.
        """
        return self.memory._whole_returns(lambda next_obs: self.estimate(next_obs)[0][:, 0])

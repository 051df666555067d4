"""EMAC: Kuznetsov and Filchenkov (2021), "Solving Continuous Control with Episodic Memory".

DDPG, whose critic is also drawn to the returns that followed the nearest stored steps:
(1 - α)·(Q - y)² + α·(Q - Q_M)², which has the gradient of regressing on (1 - α)·y + α·Q_M.
Steps are prioritized by their return.
"""

from dataclasses import dataclass

import numpy as np
from numpy import ndarray

from ecmem.agents.ddpg import DDPG
from ecmem.agents.td3 import TD3
from ecmem.batches import Batch
from ecmem.learners.off_policy import Replay
from ecmem.memory.link_embedding import REFRESH_UPDATES
from ecmem.memory.sweeping import whole_returns
from ecmem.settings import Settings, setting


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


class EMAC(TD3):
    defaults = {**DDPG.defaults, "priority_alpha": 0.5, "priority_beta": 0.0}
    critic_count = 1


class WithNeighbours(Replay):
    Config = EMACSettings
    takes_hindsight = False

    config: EMACSettings

    def draw(self, rows: int) -> Batch:
        agent = self.agent
        self._embed_steps(refresh=agent.updates % self.config.refresh_every < agent.round_updates)
        batch, returns = super().draw(rows), self.returns()
        batch["target"] = self._mixed_targets(batch, returns)
        return batch | {"merit": returns[batch["id"] - agent.memory.ids()[0]] - returns.min()}

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        super().prioritize(batch, batch["merit"])

    def sweep(self) -> None:
        super().sweep()
        if len(memory := self.agent.memory):
            self._embed_steps(refresh=False)
            steps = memory.get(memory.ids())
            memory.update(steps["id"], target=self._mixed_targets(steps, self.returns()))

    def returns(self) -> ndarray:
        """Each step's return, oldest first.

        The paper plays on past a time limit. Here the critic values what was not seen.
        """
        graph, value_fn = (
            self.agent.memory.graph,
            self.agent.targets.value_fn(self.agent.next_values),
        )
        return graph.oldest_first(whole_returns(graph, value_fn))

    def _mixed_targets(self, batch: Batch, returns: ndarray) -> ndarray:
        """(1 - α)·y + α·Q_M."""
        config, memory = self.config, self.agent.memory
        count = min(config.neighbours, len(memory))
        near = memory.nearest(batch["obs"], count, action=batch["action"])
        squares = near["distance"].astype(float) ** 2
        weights = np.exp(squares[:, :1] - squares)
        remembered = np.average(returns[near["id"] - memory.ids()[0]], 1, weights)
        return batch["target"] + config.memory_weight * (remembered - batch["target"])

    def _embed_steps(self, refresh: bool) -> None:
        memory, kind, size = self.agent.memory, self.config.embedding, self.config.embedding_size
        if kind == "critic":
            memory.embed(self.agent.embed, size=size, refresh=refresh)
        elif kind == "inputs":
            memory.embed(size=size, with_action=True, refresh=False)
        elif refresh or not memory.neighbours.learnt:
            memory.learn_embedding(size=size, updates=REFRESH_UPDATES, with_action=True)

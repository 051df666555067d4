"""em-td3, with trajectories joined wherever they come close. near_joins.yaml measures it.

A step may go on by its successor or by any stored step that begins within `radius` of its next
observation. What is carried across a join is an advantage, A = R - V(obs), so the critic makes up
for the gap:

    A[t] = r[t] + c[t]·V(next_obs[t]) - V(obs[t]) + c[t]·λ·(the best, or the mean, A of those steps)

With no joins this is the lean rule, swept in full.
"""

from dataclasses import dataclass

import numpy as np

from ecmem.agents.td3 import TD3
from ecmem.batches import Batch
from ecmem.learners.off_policy import Replay
from ecmem.settings import Settings, setting

PASSES = 40  # (γλ)^40 is about 0.01


@dataclass(frozen=True)
class JoinedConfig(Settings):
    radius: float = setting(0.3, "The longest join, in standardised observations.", least=0)
    neighbours: int = setting(4, "The most joins from one step.", least=1)
    pooling: str = setting("best", "Take the best A, or the mean.", choices=("best", "mean"))


class Joined(Replay):
    Config = JoinedConfig

    def draw(self, rows: int) -> Batch:
        config, agent, memory = self.config, self.agent, self.agent.memory
        ids = memory.ids()
        steps = memory.get(ids)
        memory.embed(lambda batch: agent.encoder(batch["obs"]))
        near = memory.nearest(steps["next_obs"], config.neighbours, probes=4)
        joins = np.where(near["distance"] < config.radius, near["id"], -1)
        onward = np.c_[steps["next_id"], joins]
        onward = np.where(onward < 0, -1, onward - ids[0])

        after, linked = agent.next_values(steps["next_obs"]).values.min(axis=1), onward[:, 0] >= 0
        here, first = np.empty(len(ids)), np.setdiff1d(np.arange(len(ids)), onward[:, 0])
        here[onward[linked, 0]] = after[linked]
        here[first] = agent.next_values(memory.get(ids[first])["obs"]).values.min(axis=1)

        discounts, (rise, fall) = memory.gamma * ~steps["terminated"], agent.targets.rule.weights
        advantages = errors = steps["reward"] + discounts * after - here
        ways = (onward >= 0).sum(axis=1)
        for _ in range(PASSES):
            if config.pooling == "best":
                pooled = np.r_[advantages, -np.inf][onward.T].max(axis=0)
            else:
                pooled = np.r_[advantages, 0][onward.T].sum(axis=0) / np.maximum(ways, 1)
            pooled[ways == 0] = 0
            advantages = errors + discounts * np.where(pooled > 0, rise, fall) * pooled
        memory.update(ids, target=here + advantages)
        options = agent.options
        return memory.sample(rows, prioritized=options.prioritized, beta=options.priority_beta)


class JoinedTD3(TD3):
    targets = "windows"
    replay = Joined

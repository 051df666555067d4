"""em-td3, with trajectories joined wherever they come close. near_joins.yaml measures it.

A step may go on by its successor or by any stored step that begins within `radius` of its next
observation. What is carried across a join is an advantage, A = R - V(obs), so the critic makes up
for the gap:

    A[t] = r[t] + c[t]·V(next_obs[t]) - V(obs[t]) + c[t]·λ·(the best, or the mean, A of those steps)

With no joins this is the lean rule, swept in full.
"""

from dataclasses import dataclass

import numpy as np
from ecmem.agents.off_policy.td3 import EpisodicTD3, TD3Config

from ecmem.batches import Batch
from ecmem.settings import setting

PASSES = 40  # (γλ)^40 is about 0.01


@dataclass(frozen=True)
class JoinedConfig(TD3Config):
    radius: float = setting(0.3, "The longest join, in standardised observations.", least=0)
    neighbours: int = setting(4, "The most joins from one step.", least=1)
    pooling: str = setting("best", "Take the best A, or the mean.", choices=("best", "mean"))


class JoinedTD3(EpisodicTD3):
    Config = JoinedConfig

    def draw(self, rows: int) -> Batch:
        config, memory, ids = self.config, self.memory, self.memory.ids()
        steps = memory.get(ids)
        memory.embed(lambda batch: self.encoder(batch["obs"]))
        near = memory.nearest(steps["next_obs"], config.neighbours, probes=4)
        joins = np.where(near["distance"] < config.radius, near["id"], -1)
        onward = np.c_[steps["next_id"], joins]
        onward = np.where(onward < 0, -1, onward - ids[0])

        after, linked = self.estimate(steps["next_obs"])[0].min(axis=1), onward[:, 0] >= 0
        here, first = np.empty(len(ids)), np.setdiff1d(np.arange(len(ids)), onward[:, 0])
        here[onward[linked, 0]] = after[linked]
        here[first] = self.estimate(memory.get(ids[first])["obs"])[0].min(axis=1)

        discounts, (rise, fall) = config.gamma * ~steps["terminated"], self.targets.rule.weights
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
        return memory.sample(rows, prioritized=config.prioritized, beta=config.priority_beta)

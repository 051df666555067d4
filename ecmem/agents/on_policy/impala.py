"""IMPALA: Espeholt et al. (2018), "Scalable Distributed Deep-RL with Importance Weighted
Actor-Learner Architectures". V-trace corrects for the workers' older weights.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.on_policy.actor_critic import OnPolicyConfig
from ecmem.agents.on_policy.vac import VAC
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Batch
from ecmem.returns.advantages import vtrace
from ecmem.returns.rules import Steps
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class IMPALAConfig(OnPolicyConfig):
    train_every: int = changed(OnPolicyConfig, "train_every", 200)
    batch_size: int = changed(OnPolicyConfig, "batch_size", 200)
    entropy_bonus: float = changed(OnPolicyConfig, "entropy_bonus", 0.01)
    most_rho: float = setting(1.0, "The most that a ratio weighs an error by.", above=0)
    most_trace: float = setting(1.0, "The most that a ratio weighs a trace by.", above=0)


class IMPALA(VAC):
    Config = IMPALAConfig  # type: ignore[assignment]
    takes_workers = True
    default_workers = 2

    def make_memory(self, **options: Any) -> EpisodicMemory:
        """A step that no worker took was taken by today's policy."""
        return super().make_memory(columns={"log_prob": np.float32, "by_worker": bool}, **options)

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        log_prob = self._assessed(chunk.get(chunk.ids()))[:, 1]
        return {"log_prob": log_prob, "by_worker": np.ones(len(chunk), bool)}

    def advantages(self, steps: Steps, rows: Batch) -> tuple[ndarray, ndarray]:
        config, gaps = self.config, (rows["new_log_prob"] - rows["log_prob"]) * rows["by_worker"]
        ratios = np.exp(np.minimum(gaps, 10), dtype=float)
        options = config.gamma, config.gae_lambda, config.most_rho, config.most_trace
        return vtrace(steps, rows["value"], rows["next_value"], ratios, *options)

"""TD3 that explores by learnt noise in its actor's weights: Fortunato et al. (2018), "Noisy
Networks for Exploration".

The noise is drawn anew for each step and each update, and is off in evaluation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.off_policy.td3 import TD3, TD3Config
from ecmem.memory.graph import Batch
from ecmem.networks.perceptron import Norm, Perceptron
from ecmem.settings import changed


@dataclass(frozen=True)
class NoisyTD3Config(TD3Config):
    exploration_noise: float = changed(TD3Config, "exploration_noise", 0.0)


class NoisyTD3(TD3):
    Config = NoisyTD3Config

    def make_policy(self, norm: Norm) -> Perceptron:
        return self.network(0, self.scale.size, norm, noisy=True)

    def choose(self, obs: Any, deterministic: bool) -> ndarray:
        if deterministic:
            return super().choose(obs, deterministic)
        action = np.tanh(self.policy_output(obs, self.policy_network.noise(self.rng)))
        return self.rng.normal(action, self.config.exploration_noise)

    def more_inputs(self, batch: Batch, count: int) -> dict[str, ndarray]:
        return {
            "weight_noise": np.array([self.policy_network.noise(self.rng) for _ in range(count)])
        }

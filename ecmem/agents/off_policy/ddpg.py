"""DDPG: Lillicrap et al. (2016), "Continuous Control with Deep Reinforcement Learning".

In the form that TD3's authors compare with: one critic, no delay, no smoothing, Gaussian noise.
"""

from dataclasses import dataclass

from ecmem.agents.off_policy.targets import WindowTargets
from ecmem.agents.off_policy.td3 import TD3, TD3Config
from ecmem.errors import InputError
from ecmem.networks.backend import Tensor, tf
from ecmem.settings import changed


@dataclass(frozen=True)
class DDPGConfig(TD3Config):
    policy_delay: int = changed(TD3Config, "policy_delay", 1)
    smoothing_noise: float = changed(TD3Config, "smoothing_noise", 0.0)


class DDPG(TD3):
    Config = DDPGConfig
    CRITICS = 1

    def build(self) -> None:
        if self.targets.rule.name == "twin":
            raise InputError("the twin rule needs two critics; use em-td3 or gem")
        super().build()

    def two_estimates(self, values: Tensor) -> Tensor:
        return tf.tile(values, [1, 2])


class EpisodicDDPG(DDPG):
    Targets = WindowTargets

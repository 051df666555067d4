"""DDPG: Lillicrap et al. (2016), "Continuous Control with Deep Reinforcement Learning".

In the form that TD3's authors compare with: one critic, no delay, no smoothing, Gaussian noise.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

from ecmem.agents.td3 import TD3


class DDPG(TD3):
    defaults: ClassVar[Mapping[str, Any]] = {"policy_delay": 1, "smoothing_noise": 0.0}
    critic_count = 1

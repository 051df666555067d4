"""GEM: Hu, Ye, Zhu, Ren and Zhang (2021), "Generalizable Episodic Memory for Deep Reinforcement
Learning", with the settings of its released code.

Four critics form two pairs. A pair's value is its minimum, the whole memory is swept by the twin
rule before each round, and each pair learns its own column of the result.
"""

from dataclasses import dataclass

from ecmem.agents.off_policy.targets import TwinSweptTargets
from ecmem.agents.off_policy.td3 import TD3, TD3Config
from ecmem.networks.backend import Tensor, tf
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class GEMConfig(TD3Config):
    memory_size: int = changed(TD3Config, "memory_size", 100_000)
    learning_rate: float = changed(TD3Config, "learning_rate", 3e-4)
    batch_size: int = changed(TD3Config, "batch_size", 128)
    hidden: tuple[int, ...] = changed(TD3Config, "hidden", (400, 300))
    actor_norm: bool = changed(TD3Config, "actor_norm", True)
    observation_norm: bool = changed(TD3Config, "observation_norm", False)
    warmup_steps: int = changed(TD3Config, "warmup_steps", 25_000)
    train_every: int = changed(TD3Config, "train_every", 100)
    updates_per_step: float = changed(TD3Config, "updates_per_step", 2.0)
    tau: float = changed(TD3Config, "tau", 0.005)  # 0.633 of the way in a round of 200
    prioritized: bool = changed(TD3Config, "prioritized", False)
    exploration_noise: float = changed(TD3Config, "exploration_noise", 0.1)
    smoothing_noise: float = changed(TD3Config, "smoothing_noise", 0.2)
    saturation_cost: float = changed(TD3Config, "saturation_cost", 0.0)
    overestimate_cost: float = setting(
        4.0, "An overestimate's cost over an underestimate's.", least=1
    )


class GEM(TD3):
    Config = GEMConfig
    Targets = TwinSweptTargets
    CRITICS = 4
    NORM = "layer"

    def two_estimates(self, values: Tensor) -> Tensor:
        return tf.reduce_min(tf.reshape(values, [-1, 2, 2]), axis=2)

    def critic_errors(self, values: Tensor, target: Tensor) -> Tensor:
        errors = tf.reshape(values, [-1, 2, 2]) - target[:, :, None]
        return tf.nn.leaky_relu(tf.reshape(errors, [-1, 4]), self.config.overestimate_cost**-0.5)

    def policy_value(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.q_values(self.critics, obs, action)

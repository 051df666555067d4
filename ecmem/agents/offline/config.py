"""What agents that learn from data alone share. For them, a step is an update."""

from dataclasses import dataclass

from ecmem.agents.neural import NeuralConfig
from ecmem.agents.off_policy.critics import CriticsConfig
from ecmem.settings import changed, setting


@dataclass(frozen=True)
class OfflineConfig(NeuralConfig):
    learning_rate: float = changed(NeuralConfig, "learning_rate", 1e-3)
    hidden: tuple[int, ...] = changed(NeuralConfig, "hidden", (128, 128))
    warmup_steps: int = changed(NeuralConfig, "warmup_steps", 0)
    train_every: int = changed(NeuralConfig, "train_every", 10)
    offline_steps: int | None = setting(
        None, "After so many steps, go on in the environment; by default never.", least=0
    )
    exploration_noise: float = setting(0.1, "The deviation of the noise on actions.", least=0)


@dataclass(frozen=True)
class OfflineCriticsConfig(OfflineConfig, CriticsConfig):
    prioritized: bool = changed(CriticsConfig, "prioritized", False)

"""What agents that learn from data alone share. For them, a step is an update."""

from dataclasses import dataclass
from typing import Any

from ecmem.settings import Settings, setting

DEFAULTS: dict[str, Any] = {"learning_rate": 1e-3, "hidden": (128, 128)}
DEFAULTS |= {"warmup_steps": 0, "train_every": 10}
CRITIC_DEFAULTS = DEFAULTS | {"prioritized": False}


@dataclass(frozen=True)
class OfflineSettings(Settings):
    offline_steps: int | None = setting(
        None, "After so many steps, go on in the environment; by default never.", least=0
    )
    exploration_noise: float = setting(0.1, "The deviation of the noise on actions.", least=0)

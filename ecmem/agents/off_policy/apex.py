"""Ape-X: Horgan et al. (2018), "Distributed Prioritized Experience Replay", over a base agent.

Each worker explores by its own amount, and gives its steps their first priorities. The learner
draws from `shards`, which `ecmem.distributed` provides. With `workers=0` this is the base agent.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.agents.agent import Agent
from ecmem.agents.off_policy.learner import LEAST_PRIORITY, OffPolicyAgent
from ecmem.agents.overlay import Overlay, OverlaySettings
from ecmem.errors import InputError
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.graph import Batch
from ecmem.networks.encoders import ActionScale
from ecmem.settings import setting


@dataclass(frozen=True)
class ApeXSettings(OverlaySettings):
    shards: int = setting(
        2, "The actors that the memory is spread over; one a worker at most.", least=1
    )
    most_exploration: float = setting(
        0.4, "The first worker's ε, or its noise's deviation.", above=0, most=1
    )


class ApeX(Overlay, OffPolicyAgent):
    Own = ApeXSettings
    BASES = "dqn, td3, ddpg, sac or their em- twins"
    default_workers = 2
    takes_hindsight = False

    scale: ActionScale  # the base's, where actions are a Box
    shards: Any = None
    _exploration = 0.0  # 0: as the base agent does

    @classmethod
    def suits(cls, base: type[Agent]) -> bool:
        return issubclass(base, OffPolicyAgent) and not (base.needs_data or base.draws_by_itself)

    @classmethod
    def defaults_over(cls, base: type[Agent]) -> dict[str, Any]:
        return {"n_step": 3} if "n_step" in base.setting_names() else {}

    def build(self) -> None:
        if not self.targets.draws_chains:
            raise InputError(
                "a shard cannot sweep the whole memory; use em-td3 or em-dqn, unmerged"
            )
        self._shard_count = self.own.shards
        super().build()  # type: ignore[safe-super]

    def explore_as(self, worker: int, workers: int) -> None:
        """ε^(1 + 7·i / (N - 1)) as in the paper. A deviation falls less far, by the power of 3."""
        power = 7 if isinstance(self.action_space, spaces.Discrete) else 2
        self._exploration = self.own.most_exploration ** (1 + power * worker / max(workers - 1, 1))

    def act(self, obs: Any, deterministic: bool = False) -> Any:
        plain = deterministic or not self._exploration or self.warming_up
        action, space = super().act(obs, deterministic or not plain), self.action_space  # type: ignore[safe-super]
        if plain:
            return action
        if isinstance(space, spaces.Discrete):
            explores = self.rng.random() < self._exploration
            return int(space.start + self.rng.integers(space.n)) if explores else action
        noise = self._exploration * self.normal(self.scale.size)
        return self.scale.from_unit(self.scale.to_unit(action[None])[0] + noise)

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        """Each step's first priority: its n-step error, by the worker's own networks."""
        slots = chunk._store.slots(chunk.ids())
        steps = chunk._read_ahead(slots, self.settings.get("n_step", 1))
        onward = self.estimate(steps["next_obs"]).values.min(axis=1)
        errors = steps["reward"] + steps["discount"] * onward - self.values(steps)
        return {"priority": np.abs(errors) + LEAST_PRIORITY}

    def absorb_observations(self) -> None:
        if not self.shards:  # else they were absorbed on their way there
            super().absorb_observations()

    def update_credit(self) -> dict[str, float]:
        return (self.shards or self.memory).update_credit()

    def draw(self, rows: int) -> Batch:
        return self.draw_from(self.shards or self.memory, rows)

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        (self.shards or self.memory).update_priorities(batch["id"], errors + LEAST_PRIORITY)

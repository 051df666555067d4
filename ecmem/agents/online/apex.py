"""Ape-X: Horgan et al. (2018), "Distributed Prioritized Experience Replay", over a base agent.

Each worker explores by its own amount, and gives its steps their first priorities. The learner
draws from `shards`, which the workers' package provides. With `workers=0` this is the base agent.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.overlays import OverlaySettings, draws_plainly
from ecmem.core.actions import ActionCodec, ActionScale, Choices
from ecmem.core.errors import InputError
from ecmem.core.settings import setting
from ecmem.exploration.policy import UsersExploration
from ecmem.learning.drawing import MIN_PRIORITY, Bootstrap, Replay
from ecmem.learning.values.targets import NStep
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.sampling import read_ahead
from ecmem.policy.calls import action_at


@dataclass(frozen=True)
class ApeXSettings(OverlaySettings):
    shards: int = setting(
        2, "The actors that the memory is spread over; one a worker at most.", least=1
    )
    most_exploration: float = setting(
        0.4, "The first worker's ε, or its noise's deviation.", above=0, most=1
    )


class ApeX(Replay):
    Config = ApeXSettings
    BASES = "dqn, sdqn, td3, ddpg, sac or their em- twins"
    default_workers = 2
    takes_hindsight = False
    suits = staticmethod(draws_plainly)

    config: ApeXSettings

    def __init__(self, config: ApeXSettings, bootstrap: Bootstrap) -> None:
        if not bootstrap.targets.draws_chains:
            raise InputError(
                "a shard cannot sweep the whole memory; use em-td3 or em-dqn, unmerged"
            )
        super().__init__(config, bootstrap)
        self.shard_count = config.shards

    def exploration(self, actions: ActionCodec, worker: int, workers: int) -> UsersExploration:
        """ε^(1 + 7·i / (N - 1)) as in the paper. Gaussian noise has 2 in place of the 7."""
        power = 2 if isinstance(actions, ActionScale) else 7
        amount = self.config.most_exploration ** (1 + power * worker / max(workers - 1, 1))

        def explore(action: Any, obs: Any, step: int, rng: np.random.Generator) -> Any:
            if isinstance(actions, ActionScale):
                return actions.decode(rng.normal(actions.encode(action[None])[0], amount))
            if rng.random() >= amount:
                return action
            if isinstance(actions, Choices):
                return actions.decode(rng.integers(actions.size))
            return action_at(actions.decode(actions.draw(1, None, rng)), 0)

        return explore

    def annotate(self, chunk: EpisodicMemory) -> dict[str, ndarray]:
        """Each step's first priority: its n-step TD error, by the worker's own networks."""
        critic = self.bootstrap.critic
        kind = self.bootstrap.targets
        n_step = kind.n_step if isinstance(kind, NStep) else 1
        steps = read_ahead(chunk.graph, chunk.graph.live_slots(chunk.ids()), n_step)
        next_values = critic(steps["next_obs"], None, steps.get("next_mask")).values.min(axis=1)
        targets = steps["reward"] + steps["discount"] * next_values
        errors = targets - critic.of_steps(steps)["value"]
        return {"priority": np.abs(errors) + MIN_PRIORITY}

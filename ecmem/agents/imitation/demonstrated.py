"""What agents with demonstrations share: keeping them apart from the memory, for good."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.neural import NeuralAgent
from ecmem.agents.off_policy.learner import LEAST_PRIORITY, OffPolicyAgent
from ecmem.agents.off_policy.targets import NStepTargets
from ecmem.errors import InputError
from ecmem.memory.copying import join_memories
from ecmem.memory.demonstrations import DemonstrationBuffer
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.formats import native
from ecmem.memory.graph import Batch
from ecmem.returns.rules import Rule
from ecmem.settings import changed, setting


class Demonstrated(NeuralAgent):
    needs_data = True
    takes_hindsight = False

    _demonstrations: EpisodicMemory | None = None

    @property
    def demonstrations(self) -> EpisodicMemory:
        if self._demonstrations is None:
            raise InputError("this agent needs demonstrations; call agent.take_data(memory)")
        return self._demonstrations

    def take_data(self, data: EpisodicMemory) -> None:
        self.absorb(data)
        self._keep([self._demonstrations, data] if self._demonstrations else [data])

    def _keep(self, parts: list[EpisodicMemory]) -> None:
        options: dict[str, Any] = {
            "gamma": self.memory.gamma,
            "alpha": self.memory.alpha,
            "merge": self.memory.merge,
        }
        seed = int(self.rng.integers(2**63))
        self._demonstrations = join_memories(parts, seed=seed, columns={}, **options)

    def adopt_settings(self) -> None:
        super().adopt_settings()
        self._keep([self.demonstrations])

    def state_dict(self) -> dict[str, Any]:
        kept = self._demonstrations and native.contents(self._demonstrations)
        return super().state_dict() | {"demonstrations": kept}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if saved := state["demonstrations"]:
            columns = {name: rows.copy() for name, rows in saved["columns"].items()}
            self._demonstrations = native.restore(
                EpisodicMemory, saved | {"columns": columns}, None
            )


@dataclass(frozen=True)
class DemonstrationTargets(NStepTargets):
    n_step: int = changed(NStepTargets, "n_step", 10)
    demonstration_bonus: float = setting(1.0, "Added to a demonstration's priority.", least=0)
    pretrain_updates: int = setting(1000, "Updates on the data before the first step.", least=0)

    @property
    def rules(self) -> tuple[Rule, ...]:
        return self.rule, Rule("one-step")


class FromDemonstrations(Demonstrated, OffPolicyAgent):
    """Draws from both memories by priority. Squared errors on the one-step and the n-step target
    have twice the gradient of one on their mean, which is the target here.
    """

    Targets = DemonstrationTargets
    targets: DemonstrationTargets

    def take_data(self, data: EpisodicMemory) -> None:
        super().take_data(data)
        self.update()

    def updates_due(self) -> int:
        return super().updates_due() + self.targets.pretrain_updates

    @property
    def both(self) -> DemonstrationBuffer:
        bonus = self.targets.demonstration_bonus
        return DemonstrationBuffer(self.memory, self.demonstrations, bonus)

    def update_credit(self) -> dict[str, float]:
        if not self.updates:  # they never grow
            self.demonstrations.redistribute()
        return super().update_credit()

    def draw(self, rows: int) -> Batch:
        far = self.draw_from(self.both, rows)
        near = self.both.get(far["id"], n_step=1)
        one_step = near["reward"] + near["discount"] * self.estimate(near["next_obs"]).values.min(1)
        return near | {
            "target": np.mean([far["target"], one_step], axis=0),
            "weight": far["weight"],
        }

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        self.both.update_priorities(batch["id"], errors + LEAST_PRIORITY)

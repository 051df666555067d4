"""Learning from demonstrations and from the agent's own steps at once, as DQfD and DDPGfD do."""

from dataclasses import dataclass, replace

import numpy as np
from numpy import ndarray

from ecmem.batches import Batch
from ecmem.learners.off_policy import LEAST_PRIORITY, OffPolicy, Replay
from ecmem.memory.demonstrations import DemonstrationBuffer
from ecmem.returns.rules import Rule
from ecmem.settings import Settings, setting


@dataclass(frozen=True)
class DemonstrationSettings(Settings):
    demonstration_bonus: float = setting(1.0, "Added to a demonstration's priority.", least=0)
    pretrain_updates: int = setting(1000, "Updates on the data before the first step.", least=0)


class WithDemonstrations(Replay):
    """Draws from both memories by priority. The target is the mean of the one-step and the n-step
    target, since squared errors on the two have twice the gradient of one on that.
    """

    Config = DemonstrationSettings
    demonstrated = True
    takes_hindsight = False

    config: DemonstrationSettings

    def __init__(self, config: DemonstrationSettings, agent: OffPolicy) -> None:
        super().__init__(config, agent)
        self.pretrain_updates = config.pretrain_updates

    @property
    def both(self) -> DemonstrationBuffer:
        bonus = self.config.demonstration_bonus
        return DemonstrationBuffer(self.agent.memory, self.agent.demonstrations, bonus)

    def draw(self, rows: int) -> Batch:
        far = self.agent.draw_from(self.both, rows)
        near = self.both.get(far["id"], n_step=1, relabel=self.agent.rewards)
        values = self.agent.next_values(near["next_obs"]).values.min(axis=1)
        one_step = near["reward"] + near["discount"] * values
        return near | {
            "target": np.mean([far["target"], one_step], axis=0),
            "weight": far["weight"],
        }

    def prioritize(self, batch: Batch, errors: ndarray) -> None:
        self.both.update_priorities(batch["id"], errors + LEAST_PRIORITY)

    def whole_rule(self) -> Rule:
        return replace(self.agent.targets.rule, averaged_with=Rule("one-step"))

    def take_demonstrations(self) -> None:
        if self.agent.targets.redistribute:  # once, since they never grow
            self.agent.demonstrations.redistribute()
        self.agent.update()

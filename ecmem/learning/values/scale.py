"""The value scale: critics learn value / scale, so that the rewards' own unit does not matter.

Compare PopArt (van Hasselt et al., 2016). Here the scale follows the real returns and not the
targets, there is no shift, and it moves slowly enough that no weights need rescaling.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ecmem.core.batches import Batch
from ecmem.core.settings import Settings, setting

_MAX_SCALED_RETURN = 10.0  # large beside a new network's outputs, and beside one step of Adam
_RATE = 0.05  # of the scale's moving average, for each round


@dataclass(frozen=True)
class ValueSettings(Settings):
    """The settings of the value scale, the value bound, and the test for idle inputs."""

    scale_values: bool = setting(
        True, "Learn values on a scale that follows the real returns, unless they are categorical."
    )
    cap_values: bool = setting(
        True, "Bootstrap from no value above all possible returns, and guard against noise."
    )
    drop_idle_inputs: bool = setting(
        False, "Shrink the critics' weights on inputs that new steps show to carry only noise."
    )


class ValueScale:
    """What the critics' outputs are multiplied by to give values.

    With G the sizes of a batch's real returns, their typical size is s = ΣG² / ΣG, and

        scale → s / (1 + 9·mean(G) / s)

    That is s / 10 where all returns are alike. Where they are rare it is nearer to s, so that a few
    updates can reach them.

    Attributes:
        online: the scale of the critics that are being learnt.
        target: that of the target networks, which lag behind. It is 0 until a reward is seen.
    """

    def __init__(self, adapts: bool = False) -> None:
        self.adapts = adapts
        self.online = 1.0
        self.target = 0.0 if adapts else 1.0

    def learn(self, batch: Batch, credited: bool, relabelled: bool) -> None:
        """Follow the steps that have just been drawn.

        The returns of credit and of relabelled rewards show only in targets. With credit, those of
        the rewards as paid are left out: one late payment can be many times any value.
        """
        if not self.adapts:
            self._approach(1.0)  # from the scale of an earlier run, after a fork or a warm start
            return
        returns = [batch["credit"]] if credited else [batch["mc_return"], batch["reward"]]
        if credited or relabelled:
            returns.append(batch["target"].reshape(len(batch["reward"]), -1)[:, 0])
        sizes = np.fmax.reduce(np.abs(returns, dtype=float))  # hindsight leaves NaN returns
        if sizes.any():
            typical = np.average(sizes, weights=sizes)
            scaled_return = np.interp(sizes.mean() / typical, [0, 1], [1, _MAX_SCALED_RETURN])
            self._approach(float(typical / scaled_return))

    def polyak_update(self, rate: float) -> None:
        """Move the target networks' scale as far as their weights have just moved."""
        if self.target:
            self.target += rate * (self.online - self.target)

    def metrics(self) -> dict[str, float]:
        return {"value_scale": self.online} if self.adapts else {}

    def state_dict(self) -> dict[str, Any]:
        return {"online": self.online, "target": self.target}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.online = state["online"]
        self.target = state["target"]

    def _approach(self, scale: float) -> None:
        if not self.target:
            self.online = self.target = scale
        self.online += _RATE * (scale - self.online)

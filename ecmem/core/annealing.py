"""Annealing: large steps and wide noise learn quickly, but keep upsetting a good policy."""

from dataclasses import dataclass

from ecmem.core.settings import Settings, setting

_MIN_SHARE = 0.2  # of the first learning rate


@dataclass(frozen=True)
class AnnealingSettings(Settings):
    anneal_after: int = setting(
        0,
        "After so many steps the learning rate and TD3's action noise fall. 0: never.",
        least=0,
    )

    def annealed_share(self, step: int) -> float:
        """The share of the first learning rate that is left at that step."""
        if not 0 < self.anneal_after < step:
            return 1.0
        return max(self.anneal_after / step, _MIN_SHARE)

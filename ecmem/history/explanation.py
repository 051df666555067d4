"""A run's explanation: its memory's, and what its policy remembers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ecmem.history.evidence import STANDARD_ERRORS, Gain
from ecmem.memory.redistribution.explanation import Explanation

if TYPE_CHECKING:
    from pandas import DataFrame

_RIVALS_TOLD = 3
_SLIGHT_GAIN = 0.25


@dataclass(frozen=True, kw_only=True)
class RunExplanation(Explanation):
    """What `explain` returns for a run that played in an environment.

    Attributes:
        history: what the policy remembers, in words; empty if nothing.
        history_rivals: a row for each past that was tried: its held-out `gain` over what was
            remembered before, where 1 is the least that counts, the `standard_error` of that, and
            whether it was `chosen`. It is empty if no evidence was weighed.
    """

    history: str
    history_rivals: "DataFrame" = field(repr=False)

    @classmethod
    def of(cls, of_memory: Explanation, history: str, gains: Sequence[Gain]) -> "RunExplanation":
        import pandas as pd

        rivals = pd.DataFrame(gains, columns=Gain._fields)
        return cls(**vars(of_memory), history=history, history_rivals=rivals)

    def __str__(self) -> str:
        lines = [super().__str__()]
        rivals = self.history_rivals
        if self.history or len(rivals):
            lines.append(f"The policy remembers {self.history or 'nothing of earlier steps'}.")
        if len(rivals):
            best = rivals.sort_values(["chosen", "gain"], ascending=False, kind="stable")
            told = best.head(max(_RIVALS_TOLD, rivals["chosen"].sum()))
            gains = "; ".join(f"{x.gain:z.1f} for {x.rival}" for x in told.itertuples())
            lines.append(f"Held-out gains, where 1 is the least that counts: {gains}.")
            if not self.history and _shows_a_slight_gain(rivals):
                lines.append("A past helps slightly; history=4 would remember four steps.")
        return "\n".join(lines)


def _shows_a_slight_gain(rivals: "DataFrame") -> bool:
    """Whether any past gains clearly, though less than counts."""
    least = rivals["gain"] - STANDARD_ERRORS * rivals["standard_error"]
    return bool((least > _SLIGHT_GAIN).any())

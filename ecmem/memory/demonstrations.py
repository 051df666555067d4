"""Drawing from demonstrations and from a learner's own steps as if they were one memory."""

from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.batches import joined, rows_of
from ecmem.errors import InputError, number_within, whole_number
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.fields import as_numbers
from ecmem.memory.graph import Batch, as_ids
from ecmem.memory.priorities import draw_across
from ecmem.memory.sampling import require_enough


class DemonstrationBuffer:
    """New steps go to `memory`, so `demonstrations` are never evicted (Hester et al., 2018).

    In a batch, `demo` flags them, and demonstration i has the id -2 - i. `bonus` is added to each
    priority that they are given.
    """

    def __init__(
        self, memory: EpisodicMemory, demonstrations: EpisodicMemory, bonus: float = 1.0
    ) -> None:
        for name in ("gamma", "alpha"):
            if getattr(memory, name) != getattr(demonstrations, name):
                raise InputError(
                    f"the memory's {name} is {getattr(memory, name)}, and the demonstrations' "
                    f"{getattr(demonstrations, name)}; copy them with join_memories(..., {name}=)"
                )
        own, theirs = (_layout(each) for each in (memory, demonstrations))
        if own != theirs:
            raise InputError(f"the memory holds {own}, but the demonstrations hold {theirs}")
        self.memory, self.demonstrations = memory, demonstrations
        self.bonus = number_within("bonus", bonus, 0)
        self.add, self.add_episode = memory.add, memory.add_episode

    def __len__(self) -> int:
        return len(self.memory) + len(self.demonstrations)

    def sample(
        self,
        n: int,
        *,
        prioritized: bool = False,
        beta: float = 0.4,
        n_step: int | None = None,
        replace: bool = True,
    ) -> Batch:
        """As `EpisodicMemory.sample`."""
        both, rng = (self.memory, self.demonstrations), self.memory._rng
        n, beta = max(both, key=len)._check_draw(n, beta)
        require_enough(n, len(self), replace)
        if prioritized:
            pools = [each._prioritized() for each in both]
            owners, slots, weights = draw_across(pools, n, beta, replace, rng)
        else:
            rows, weights = rng.choice(len(self), n, replace), np.ones(n)
            owners = rows >= len(self.memory)
            slots = rows - owners * len(self.memory)
        ids = [each._store.ids(slots) for each in both]
        return self.get(np.where(owners, mirrored(ids[1]), ids[0]), n_step) | {"weight": weights}

    def get(self, ids: Any, n_step: int | None = None) -> Batch:
        ids, n_step = as_ids(ids), None if n_step is None else whole_number("n_step", n_step)
        demo = ids < 0
        own = self.memory._read_ahead(self.memory._live_slots(ids[~demo]), n_step)
        shown = self.demonstrations
        theirs = shown._read_ahead(shown._live_slots(mirrored(ids[demo])), n_step)
        theirs["next_id"] = mirrored(theirs["next_id"])
        del own["target"], theirs["target"]
        both = joined(
            [{name: part[name] for name in own if name in theirs} for part in (own, theirs)]
        )
        return rows_of(both, np.argsort(np.argsort(demo, kind="stable"))) | {
            "id": ids,
            "demo": demo,
        }

    def update_priorities(self, ids: Any, priorities: Any) -> None:
        ids, given = as_ids(ids), as_numbers("priorities", priorities)
        given = np.full(len(ids), given) if given.ndim == 0 else given
        values, demo = self.memory._prioritized().check(given, len(ids)), ids < 0
        self.demonstrations._live_slots(mirrored(ids[demo]))
        self.memory.update_priorities(ids[~demo], values[~demo])
        self.demonstrations.update_priorities(mirrored(ids[demo]), values[demo] + self.bonus)


def mirrored(ids: ndarray) -> ndarray:
    """From demonstrations' own ids to those in a batch, and back. -1, for no step, stays."""
    return -2 - ids


def _layout(memory: EpisodicMemory) -> dict[str, tuple[int, ...]]:
    fields = memory._obs.fields | memory._action.fields
    return {name: field.shape for name, field in fields.items()}

"""A buffer for on-policy learners."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ecmem.core.batches import Batch, rows_of
from ecmem.core.errors import InputError, number_within, whole_number
from ecmem.core.fields import Field
from ecmem.memory.episodic import EpisodicMemory
from ecmem.returns.advantages import gae


class RolloutBuffer(EpisodicMemory):
    """A memory that is filled, turned into one batch with advantages, and emptied.

    Each step can be given a `log_prob`. A full one refuses more steps, so that none is lost.
    """

    def __init__(
        self,
        capacity: int,
        observation_space: Any,
        action_space: Any,
        *,
        gae_lambda: float = 0.95,
        **options: Any,
    ) -> None:
        options["columns"] = {"log_prob": np.float32, **(options.get("columns") or {})}
        super().__init__(capacity, observation_space, action_space, **options)
        self.graph.evicts = False
        self.gae_lambda = number_within("gae_lambda", gae_lambda, 0, 1)

    @property
    def full(self) -> bool:
        """Whether every step of the rollout has been added."""
        return len(self) == self.capacity

    def finish(self, value_fn: Callable[[Any], Any]) -> Batch:
        """Take out every step, with its `value`, its GAE `advantage`, and their sum as `target`."""
        if not len(self):
            raise InputError("the rollout is empty; add steps first")
        batch, result = self.get(self.ids()), Field.of("value_fn's result", float)
        values, after = (result.check(value_fn(batch[k]), len(self)) for k in ("obs", "next_obs"))
        steps = self.graph.linked_steps(batch["reward"])
        advantages = gae(steps, values, after, self.gamma, self.gae_lambda)
        self.clear()
        return batch | {"value": values, "advantage": advantages, "target": values + advantages}

    def minibatches(self, batch: Batch, size: int) -> Iterator[Batch]:
        """One pass over a finished batch, shuffled."""
        order, size = self.graph.rng.permutation(len(batch["id"])), whole_number("size", size)
        return (rows_of(batch, order[start : start + size]) for start in range(0, len(order), size))

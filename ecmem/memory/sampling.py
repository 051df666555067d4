"""Drawing from linked transitions: steps, sequences and contrastive triples."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.errors import InputError, number_within, whole_number
from ecmem.memory.fields import Field
from ecmem.memory.graph import Batch, TransitionGraph
from ecmem.memory.priorities import draw_across
from ecmem.memory.readers import n_step_rewards
from ecmem.memory.triples import draw_triples

SERVED = "served"
SWEEP_BATCH, _MOST_BYTES = 8192, 32 << 20


class SampledGraph(TransitionGraph):
    """The drawing part of `EpisodicMemory`."""

    def sample(
        self,
        n: int,
        *,
        prioritized: bool = False,
        beta: float = 0.4,
        n_step: int | None = None,
        next_action: bool = False,
        replace: bool = True,
        inverse: bool = False,
    ) -> Batch:
        """A batch of `n` steps, with their importance `weight`.

        `replace=False` draws no step twice. `inverse` draws in inverse proportion to the masses.

        With `n_step`, `reward` is the discounted sum over that many steps, or up to the end of the
        trajectory; after `redistribute`, it sums their credit. `next_obs`, `next_id` and the end
        flags are those of the last of them, and `discount` is what the value at `next_obs` is
        to be multiplied by.

        `next_action` adds the action taken at `next_obs`, or zeros where `next_id` is -1.
        """
        n_step = None if n_step is None else whole_number("n_step", n_step)
        slots, weight = self._draw(n, prioritized or inverse, beta, replace, inverse)
        return self._read_ahead(slots, n_step, next_action) | {"weight": weight}

    def sample_sequences(
        self, n: int, length: int, *, prioritized: bool = False, beta: float = 0.4
    ) -> Batch:
        """`n` runs of linked steps, as a batch of [n, length, ...]; `weight` is [n].

        The first step of each is drawn as by `sample`. A run stops where its trajectory does. After
        that `valid` is False, ids are -1 and all else is zero.
        """
        length = whole_number("length", length)
        firsts, weight = self._draw(n, prioritized, beta)
        slots, successors = np.full((len(firsts), length), -1), self._store.live("successor")
        slots[:, 0] = firsts
        for t in range(1, length):
            slots[:, t] = np.where(slots[:, t - 1] >= 0, successors[slots[:, t - 1]], -1)
        valid = slots >= 0
        batch = _blanked(self._read(np.maximum(slots, 0).ravel()), ~valid.ravel(), slots.shape)
        batch["id"][~valid] = batch["next_id"][~valid] = -1
        return batch | {"valid": valid, "weight": weight}

    def sample_triples(self, n: int, *, swap: bool = False) -> dict[str, Any]:
        """Batches `anchor`, `positive` (its successor) and `negative` (no neighbour of either).

        `swap` exchanges anchor and positive in half of the rows, which `swapped` marks. From the
        first call on, the memory has a column `served`: how often each step was drawn in each of
        the three roles.
        """
        (n, _), store = self._check_draw(n, 0), self._store
        counts = Field.of(SERVED, (np.int32, (3,)))
        if self._extras.get(SERVED, counts) != counts:
            raise InputError(f"triples are counted in a column {SERVED!r}; rename your own")
        links = store.live("successor"), store.live("predecessor")
        roles = np.stack(draw_triples(*links, n, self._rng))
        swapped = np.zeros(n, bool)
        if swap:
            swapped[self._rng.choice(n, n // 2, replace=False)] = True
            roles[:2, swapped] = roles[1::-1, swapped]
        if SERVED not in self._extras:
            self._extras[SERVED] = counts
            store.add_column(SERVED, counts)
        np.add.at(store.columns[SERVED], (roles, np.arange(3)[:, None]), 1)
        batches = zip(("anchor", "positive", "negative"), map(self._read, roles), strict=True)
        return dict(batches) | {"swapped": swapped}

    def compare_values(self, q_fn: Callable[[Batch], Any], ids: Any = None) -> dict[str, ndarray]:
        """For those steps, or all: `id`, `value`, `target`, `mc_return` and `complete`.

        `q_fn(batch)` gives a critic's [N] values, as `agent.values` does. `complete` says that the
        step's episode terminated, so that its Monte Carlo return lacks no tail.
        """
        store = self._store
        slots = self._live_slots(self.ids() if ids is None else ids)
        values, size = np.empty(len(slots)), self._batch_rows()
        for begin in range(0, len(slots), size):
            part = slots[begin : begin + size]
            found = q_fn(self._read(part))
            values[begin : begin + size] = Field.of("q_fn's result", float).check(found, len(part))
        lasts = np.where(store.live("successor") < 0, np.arange(len(self)), store.live("successor"))
        while not np.array_equal(further := lasts[lasts], lasts):  # doubles the reach each time
            lasts = further
        complete = store.columns["terminated"][lasts[slots]]
        stored = store.read(["target"], slots) | {"mc_return": self._monte_carlo(slots)}
        return {"id": store.ids(slots), "value": values, **stored, "complete": complete}

    def _read_ahead(self, slots: ndarray, n_step: int | None, next_action: bool = False) -> Batch:
        store, ends = self._store, slots
        more: Batch = {}
        if n_step:
            more["reward"], more["discount"], ends = n_step_rewards(
                self._earned(), store.live("successor"), slots, n_step, self.gamma
            )
            more["discount"][store.columns["terminated"][ends]] = 0.0
        batch = self._read(slots, ends) | more
        if next_action:
            successors = store.columns["successor"][ends]
            actions = store.read(self._action.fields, np.maximum(successors, 0))
            batch["next_action"] = self._action.nest(_blanked(actions, successors < 0))
        return batch

    def _batch_rows(self) -> int:
        """How many rows a user's function is given at once."""
        row_bytes = sum(field.nbytes for field in self._obs.fields.values())
        return min(SWEEP_BATCH, max(_MOST_BYTES // max(row_bytes, 1), 1))

    def _draw(
        self, n: int, prioritized: bool, beta: float, replace: bool = True, inverse: bool = False
    ) -> tuple[ndarray, ndarray]:
        n, beta = self._check_draw(n, beta)
        require_enough(n, len(self), replace)
        if not prioritized:
            return self._rng.choice(len(self), n, replace), np.ones(n)
        pool = self._prioritized().inverse(len(self)) if inverse else self._prioritized()
        if not replace:
            return draw_across([pool], n, beta, False, self._rng)[1:]
        slots, masses = pool.draw(n, self._rng)
        return slots, pool.weights(masses, beta)

    def _check_draw(self, n: int, beta: float) -> tuple[int, float]:
        if not len(self):
            raise InputError("cannot sample from an empty memory; add steps first")
        return whole_number("n", n), number_within("beta", beta, 0)


def require_enough(n: int, held: int, replace: bool) -> None:
    if n > held and not replace:
        raise InputError(f"cannot draw {n} steps without repeats from {held}; add steps first")


def _blanked(batch: Any, rows: ndarray, shape: tuple[int, ...] | None = None) -> Any:
    """The batch with zeros in those rows, and with `shape` in place of its first axis."""
    if isinstance(batch, dict):
        return {name: _blanked(values, rows, shape) for name, values in batch.items()}
    batch[rows] = 0
    return batch.reshape(*(shape or rows.shape), *batch.shape[1:])

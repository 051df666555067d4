"""A memory's column of credit, kept up to date at a cost that does not grow with the memory.

`ecmem.returns.credit` has the method.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.compiled import kernel
from ecmem.core.errors import InputError, number_within, whole_number
from ecmem.core.fields import Field
from ecmem.memory.store import Store
from ecmem.returns.credit import LEAST_BAGS, Bags, RewardModel, assess, share_out
from ecmem.returns.step_features import StepFeatures

# From slots to their flat observations, actions and next observations, each [N, D].
Inputs = Callable[[ndarray], tuple[ndarray, ndarray, ndarray]]

COLUMN = "credit"

_FIT_STEPS, _FIT_BAGS = 65_536, (64, 1500)  # the steps of one fit; its fewest and most bags
_REFRESHED_STEPS = 100_000  # that a fit gives new credit to; a larger memory takes turns
_FIT_EVERY = 1000, 25_000  # steps; between these, a fifth of the memory
_ROWS_AT_ONCE = 2048


class Credit:
    """While there is no model, each step's credit is its reward.

    Attributes:
        explained: the share of the variance of held-out payments that the last fit explained.
    """

    def __init__(self, store: Store, inputs: Inputs) -> None:
        self._store, self._inputs = store, inputs
        self.explained = 0.0
        self._model: tuple[StepFeatures, RewardModel] | None = None
        self._fitted_at = self._turn = 0
        self._stale_from = store.first_id
        store.add_column(COLUMN, Field.of(COLUMN, float))

    @property
    def in_use(self) -> bool:
        return self._model is not None

    @property
    def due(self) -> bool:
        """Whether enough steps have come since the last fit to make another."""
        wait = np.clip(len(self._store) // 5, *_FIT_EVERY)
        return bool(self._store.next_id - self._fitted_at >= wait)

    def values(self) -> ndarray:
        """Each live slot's credit. A step that awaits its payment has the model's guess."""
        store = self._store
        if (first := max(self._stale_from, store.first_id)) < store.next_id:
            new = store.slots(np.arange(first, store.next_id))
            earned = self._guesses(new) if self._model else store.columns["reward"][new]
            store.columns[COLUMN][new] = earned
            self._settle(new[self._closes(new)])
            self._stale_from = store.next_id
        return store.live(COLUMN)

    def outdate(self, first_id: int) -> None:
        """Be told that the steps from that id on may have changed."""
        self._stale_from = min(self._stale_from, first_id)

    def fit(self) -> None:
        store, was_in_use = self._store, self.in_use
        self._fitted_at = store.next_id
        self.explained, self._model = self._assess()
        if self._model is None:
            self.outdate(store.first_id if was_in_use else store.next_id)
        elif not was_in_use or len(store) <= _REFRESHED_STEPS:
            self._refresh(np.arange(len(store)))
            self._stale_from = store.next_id
        else:
            self.values()
            self._refresh((self._turn + np.arange(_REFRESHED_STEPS)) % len(store))
            self._turn = (self._turn + _REFRESHED_STEPS) % len(store)

    def state_dict(self) -> dict[str, Any]:
        """All but the column."""
        model = self._model and {"features": self._model[0].state, **self._model[1]._asdict()}
        counts = {"fitted_at": self._fitted_at, "turn": self._turn, "stale_from": self._stale_from}
        return {"explained": self.explained, "model": model} | counts

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.explained = number_within("explained", state["explained"], 0, 1)
        self._fitted_at = whole_number("fitted_at", state["fitted_at"], 0)
        self._turn = whole_number("turn", state["turn"], 0)
        self._stale_from = whole_number("stale_from", state["stale_from"], 0)
        if model := state["model"]:
            features = StepFeatures(model["features"])
            if model["weights"].shape != features.groups.shape:
                raise InputError("its model of the reward does not fit its features")
            self._model = features, RewardModel(model["weights"], float(model["ending"]))

    def _assess(self) -> tuple[float, tuple[StepFeatures, RewardModel] | None]:
        rng = np.random.default_rng(self._store.next_id)
        slots, sizes = self._bags_to_fit(rng)
        lasts = slots[np.cumsum(sizes) - 1]
        payments, terminated = self._store.read(("reward", "terminated"), lasts).values()
        late = payments[(sizes > 1) & (payments != 0)]
        if len(late) < LEAST_BAGS or not np.ptp(late):  # equal payments say nothing of the steps
            return 0.0, None
        features = StepFeatures.scaled_to(*self._inputs(rng.choice(slots, _ROWS_AT_ONCE)))
        sums = np.zeros((len(sizes), len(features.groups)))
        bag_of = np.repeat(np.arange(len(sizes)), sizes)
        for rows, block in self._in_blocks(features, slots):
            _add_rows(sums, bag_of[rows], block)
        paying = np.concatenate([block for _, block in self._in_blocks(features, lasts)])
        bags = Bags(sums, paying.astype(float), sizes, payments, terminated)
        explained, model = assess(bags, features.groups, features.priors, self.in_use)
        return explained, model and (features, model)

    def _bags_to_fit(self, rng: np.random.Generator) -> tuple[ndarray, ndarray]:
        """Whole bags, drawn at random: their slots end to end, and their sizes."""
        lasts = np.flatnonzero(self._closes(slice(len(self._store))))
        fewest, most = _FIT_BAGS
        lasts = rng.choice(lasts, min(len(lasts), most), replace=False)
        slots, sizes = self._bags(lasts, fewest, _FIT_STEPS)
        whole = ~self._cut(slots[np.cumsum(sizes) - sizes])
        return slots[np.repeat(whole, sizes)], sizes[whole]

    def _refresh(self, slots: ndarray) -> None:
        self._settle(slots[self._closes(slots) | (self._store.columns["successor"][slots] < 0)])

    def _settle(self, lasts: ndarray) -> None:
        """Give credit to all of each bag that ends in one of those slots."""
        if not (len(lasts) and self._model):
            return
        columns = self._store.columns
        slots, sizes = self._bags(lasts, len(lasts), 0)
        known = self._closes(lasts) & ~self._cut(slots[np.cumsum(sizes) - sizes])
        payments = np.where(known, columns["reward"][lasts], np.nan)
        shares = np.where(columns["terminated"][lasts], self._model[1].ending, 1.0)
        columns[COLUMN][slots] = share_out(self._guesses(slots), sizes, payments, shares)

    def _guesses(self, slots: ndarray) -> ndarray:
        assert self._model
        features, model = self._model
        blocks = self._in_blocks(features, slots)
        return np.concatenate([_weighted_sums(block, model.weights) for _, block in blocks])

    def _in_blocks(self, features: StepFeatures, slots: ndarray) -> Iterator[tuple[slice, ndarray]]:
        for begin in range(0, len(slots), _ROWS_AT_ONCE):
            rows = slice(begin, begin + _ROWS_AT_ONCE)
            terminated = self._store.columns["terminated"][slots[rows]]
            yield rows, features(*self._inputs(slots[rows]), terminated)

    def _closes(self, slots: ndarray | slice) -> ndarray:
        """Whether each step ends a bag, by a payment or with its episode."""
        columns = self._store.columns
        ended = columns["terminated"][slots] | columns["truncated"][slots]
        return ended | (columns["reward"][slots] != 0)

    def _bags(self, lasts: ndarray, fewest: int, most_steps: int) -> tuple[ndarray, ndarray]:
        live = self._store.live
        return _bags_ending_in(live("predecessor"), live("reward"), lasts, fewest, most_steps)

    def _cut(self, firsts: ndarray) -> ndarray:
        """Whether eviction may have taken the start of the bags that begin in those slots.

        It can have only among the oldest steps, as far in as the links there reach.
        """
        store = self._store
        if not store.first_id:
            return np.zeros(len(firsts), bool)
        oldest = store.first_id + np.arange(min(len(store), _ROWS_AT_ONCE))
        following = store.columns["successor"][store.slots(oldest)]
        reach = np.max(store.ids(following) - oldest, where=following >= 0, initial=0)
        unlinked = store.columns["predecessor"][firsts] < 0
        return unlinked & (store.ids(firsts) < store.first_id + reach)


@kernel
def _bags_ending_in(
    predecessors: ndarray, rewards: ndarray, lasts: ndarray, fewest: int, most_steps: int
) -> tuple[ndarray, ndarray]:
    """Their slots end to end, and their sizes. After `fewest` bags, `most_steps` is the limit."""
    sizes, count, total = np.ones(len(lasts), np.int64), 0, 0
    while count < len(lasts) and (count < fewest or total < most_steps):
        slot = predecessors[lasts[count]]
        while slot >= 0 and rewards[slot] == 0:
            sizes[count] += 1
            slot = predecessors[slot]
        total += sizes[count]
        count += 1
    slots, end = np.empty(total, np.int64), 0
    for bag in range(count):
        end += sizes[bag]
        slots[end - 1] = lasts[bag]
        for row in range(end - 2, end - sizes[bag] - 1, -1):
            slots[row] = predecessors[slots[row + 1]]
    return slots, sizes[:count]


@kernel
def _add_rows(sums: ndarray, owners: ndarray, rows: ndarray) -> None:
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            sums[owners[row], column] += rows[row, column]


@kernel
def _weighted_sums(rows: ndarray, weights: ndarray) -> ndarray:
    """rows @ weights, rounded alike whatever the other rows are, as an exact resume needs."""
    totals = np.zeros(len(rows))
    for row in range(len(rows)):
        for column in range(len(weights)):
            totals[row] += rows[row, column] * weights[column]
    return totals

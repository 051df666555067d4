"""A memory's column of credit, kept up to date at a cost that does not grow with the memory.

`ecmem.credit` has the models, and the choice among them.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from gymnasium.spaces import flatdim
from numpy import ndarray
from threadpoolctl import threadpool_limits

from ecmem.core.compiled import kernel
from ecmem.core.errors import number_within, whole_number
from ecmem.core.fields import Field
from ecmem.credit.fit import Finding, fit_credit
from ecmem.credit.model import CreditModel
from ecmem.credit.steps import Inputs, Slices
from ecmem.memory.redistribution.methods import (
    Method,
    Redistribution,
    fit_own,
    own_credit,
)
from ecmem.memory.redistribution.slices import Reader
from ecmem.memory.redistribution.steps import StoredSteps

COLUMN = "credit"
CLOSES = "credit/closes"  # whether a step closes a segment

_REFRESHED_STEPS = 100_000  # that a fit gives new credit to; a larger memory takes turns
_MIN_WAIT = 1000  # steps between fits
_MAX_WAIT = 25_000
_MANY_INPUTS = 128  # a fit of more is slower, and so made less often
_SETTLED_AT = 40_000  # steps; after them, credit that is off is tried less often


class Credit:
    """Each step's credit. While no model is in use, that is its reward."""

    # These are not saved.
    _method: Method = True
    _is_lent = False  # whether a user's method is reading the memory

    def __init__(self, graph: StoredSteps) -> None:
        self.finding = Finding(0.0, "it has not been fitted yet")
        self._graph = graph
        self._store = graph.store
        self._fitted_at = 0  # the next id at the last fit
        self._payments = 0  # their count then
        self._turn = 0  # the slot at which a large memory's refresh goes on
        self._stale_from = graph.store.first_id
        self._changed = np.zeros(0, np.int64)
        graph.store.add_column(COLUMN, Field.of(COLUMN, float))
        graph.store.add_column(CLOSES, Field.of(CLOSES, bool))

    @property
    def fitted(self) -> bool:
        return self._fitted_at > 0

    @property
    def guesses_payments(self) -> bool:
        """Whether the credit of a segment that awaits its payment is what it can expect."""
        model = self.finding.model
        return bool(model and model.payments and model.payments.spread)

    def values(self) -> ndarray:
        """Each live slot's credit."""
        store = self._store
        if self._is_lent:
            return store.live(COLUMN)
        new = np.arange(max(self._stale_from, store.first_id), store.next_id)
        slots = store.slots(np.union1d(new, self._changed[store.holds(self._changed)]))
        if len(slots):
            self._rewrite(slots)
        if not self._awaits_its_method:
            self._stale_from = store.next_id
            self._changed = np.zeros(0, np.int64)
        return store.live(COLUMN)

    def of_unstored(self, inputs: Inputs, rewards: ndarray, terminated: bool) -> ndarray | None:
        """The credit [T] that an episode would get; None unless a model gives it."""
        model = self.finding.model
        if not model:
            return None
        steps = Slices.of_an_episode(rewards, terminated)
        parts = model.read_parts(steps, inputs.only)
        return model.credit(steps, parts, model.closes(steps, parts), np.zeros(len(rewards), bool))

    def outdate(self, ids: ndarray) -> None:
        """Be told that those steps' rewards, actions or ends have changed."""
        self._changed = np.union1d(self._changed, ids)

    def update(self, method: Method = True) -> None:
        """Fit, if that is due or the last fit was by another method."""
        is_another = self.fitted and _name(method) != self.finding.method
        if is_another or self._is_due():
            self.fit(method)
        elif method is not self._method:
            self._method = method
            is_restored = hasattr(method, "load_state_dict")
            if isinstance(method, Redistribution) and self.fitted and not is_restored:
                with self._lent():
                    fit_own(method, self._graph, self._fitted_at)

    def fit(self, method: Method = True) -> None:
        """Fit that method now, and have the credit follow it."""
        store = self._store
        before = self.finding
        self.finding = self._find(method)._replace(method=_name(method))
        self._method = method
        self._fitted_at = store.next_id
        self._payments = self._graph.payments.count
        goes_on = before.in_use and self.finding.in_use and before.method == self.finding.method
        if goes_on and len(store) > _REFRESHED_STEPS:
            self.outdate(store.ids((self._turn + np.arange(_REFRESHED_STEPS)) % len(store)))
            self._turn = (self._turn + _REFRESHED_STEPS) % len(store)
        elif before.in_use or self.finding.in_use:
            self._stale_from = store.first_id

    def stop_spreading(self) -> None:
        """Until the next fit, leave what the chosen model misses of a payment on the paying step.

        The steps before it then get their own terms alone, which is potential-based shaping (Ng et
        al., 1999), and so misleads no policy, whatever the payment really rests on.
        """
        model = self.finding.model
        if self.finding.method or not (model and model.payments and model.payments.spread):
            return
        model = model._replace(payments=model.payments._replace(spread=False))
        self.finding = self.finding._replace(model=model)
        if len(self._store) <= _REFRESHED_STEPS:  # or else the fits bring it about in turns
            self._stale_from = self._store.first_id

    def state_dict(self) -> dict:
        """All but the columns, and a method of the user's own."""
        return {
            **self.finding.state_dict(),
            "fitted_at": self._fitted_at,
            "turn": self._turn,
            "payments": self._payments,
            "stale_from": self._stale_from,
            "changed": self._changed,
        }

    def load_state_dict(self, state: dict) -> None:
        number_within("explained", state["explained"], 0, 1)
        self.finding = Finding.from_state(state)
        self._fitted_at = whole_number("fitted_at", state["fitted_at"], 0)
        self._turn = whole_number("turn", state["turn"], 0)
        self._payments = whole_number("payments", state["payments"], 0)
        self._stale_from = whole_number("stale_from", state["stale_from"], 0)
        self._changed = state["changed"].astype(np.int64)

    @property
    def _awaits_its_method(self) -> bool:
        """Whether the credit is by a user's method that a loaded memory has not been given yet."""
        is_own = self.finding.in_use and not self.finding.model
        return is_own and not isinstance(self._method, Redistribution)

    def _is_due(self) -> bool:
        """Whether enough steps or payments have come since the last fit to make another."""
        paid = self._graph.payments.count
        if paid - self._payments >= max(paid / 5, 20):
            return True
        size = len(self._store)
        model = self.finding.model
        if flatdim(self._graph.observation_space) > _MANY_INPUTS:
            wait = max(size // 2, 4 * _MIN_WAIT)
        elif self.finding.prompt or (not self.finding.in_use and size > _SETTLED_AT):
            wait = size // 2
        elif model and model.payments and model.payments.terms:  # which are slower to find
            wait = size // 4
        else:
            wait = size // 5
        return self._store.next_id - self._fitted_at >= min(max(wait, _MIN_WAIT), _MAX_WAIT)

    def _find(self, method: Method) -> Finding:
        store = self._store
        if isinstance(method, Redistribution) and len(store):
            with self._lent():
                fit_own(method, self._graph, store.next_id)
            name = type(method).__name__
            return Finding(0.0, f"it is given by {name}, as was asked for", chosen=(name,))
        if len(store) < 10 or not np.ptp(store.live("reward")):
            return Finding(0.0, "no reward differs from another yet, so there is nothing to credit")
        forced = method if isinstance(method, str) else None
        rng = np.random.default_rng(store.next_id)
        with threadpool_limits(1):  # or else its rounding would depend on the number of cores
            return fit_credit(Reader(self._graph), self.finding.chosen, forced, rng)

    @contextmanager
    def _lent(self) -> Iterator[None]:
        """Let episodes be read for a user's method, without asking that method for their credit."""
        self._is_lent = True
        try:
            yield
        finally:
            self._is_lent = False

    def _rewrite(self, changed: ndarray) -> None:
        """The credit of those slots, and of all whose credit depends on them."""
        columns = self._store.columns
        if self.finding.model:
            self._mark_payments(self.finding.model.running, changed)
            self._apply(self.finding.model, changed)
        elif self.finding.in_use and isinstance(self._method, Redistribution):
            reader = Reader(self._graph)
            steps = reader.slices(reader.widened(changed, len(reader), len(reader)))
            with self._lent():
                for slots in np.split(steps.slots, np.flatnonzero(steps.times == 0)[1:]):
                    columns[COLUMN][slots] = own_credit(self._method, self._graph, slots)
        else:
            columns[COLUMN][changed] = columns["reward"][changed]

    def _mark_payments(self, model: CreditModel, changed: ndarray) -> None:
        """Note which steps close a segment, as far on as a change to those slots can reach."""
        reader = Reader(self._graph)
        steps = reader.slices(reader.widened(changed, 2 * model.reach, model.reach))
        closes = model.closes(steps, model.read_parts(steps, reader.inputs))
        reached = np.isin(steps.slots, reader.widened(changed, 0, model.reach))
        self._store.columns[CLOSES][steps.slots[reached]] = closes[reached]

    def _apply(self, model: CreditModel, changed: ndarray) -> None:
        reader = Reader(self._graph)
        live = self._store.live
        wanted = reader.widened(reader.widened(changed, 0, model.reach), model.reach)
        if model.payments:
            wanted = _whole_segments(live("successor"), live("predecessor"), live(CLOSES), wanted)
        steps = reader.slices(reader.widened(wanted, model.reach, model.reach))
        credit = model.credit(
            steps,
            parts=model.read_parts(steps, reader.inputs),
            closes=live(CLOSES)[steps.slots],
            cut=reader.evicted_before(steps.slots),
        )
        is_wanted = np.isin(steps.slots, wanted)
        self._store.columns[COLUMN][steps.slots[is_wanted]] = credit[is_wanted]


def _name(method: Method) -> str:
    """A method as a `Finding` records it: empty for the choice by evidence."""
    if method is True:
        return ""
    return method if isinstance(method, str) else type(method).__name__


@kernel
def _whole_segments(
    successors: ndarray, predecessors: ndarray, closes: ndarray, slots: ndarray
) -> ndarray:
    """Those slots, and the rest of each closed segment that holds one or begins just after one."""
    seen = np.zeros(len(closes), np.bool_)
    taken = np.zeros(len(closes), np.bool_)
    taken[slots] = True
    found = list(slots)
    for slot in np.concatenate((slots, successors[slots].astype(np.int64))):
        while slot >= 0 and not (seen[slot] or closes[slot]):
            seen[slot] = True
            slot = successors[slot]
        if slot < 0 or seen[slot]:
            continue
        while True:
            if not taken[slot]:
                found.append(slot)
            seen[slot] = True
            taken[slot] = True
            slot = predecessors[slot]
            if slot < 0 or closes[slot]:
                break
    return np.array(found)

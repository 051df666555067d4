"""From a log's columns of rewards, costs and outcomes to one reward for each step."""

from collections.abc import Mapping

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError
from ecmem.tables.headers import Roles, listed
from ecmem.tables.schema import Schema
from ecmem.tables.sheets import Table

RUNNING_ROLES = ("reward", "cost")  # that each row pays
FINAL_ROLES = ("outcome", "final_cost")  # that an episode pays once
SIGNS = {"reward": 1.0, "cost": -1.0, "outcome": 1.0, "final_cost": -1.0}
COST = "cost_in_reward"  # the extra column of what has been taken from each step's reward

_ONCE = {"reward": "outcome", "cost": "final_cost"}
_ON_EACH_ROW = {once: each for each, once in _ONCE.items()}


def read_payments(table: Table, roles: Roles) -> dict[str, ndarray]:
    """By role: [N, columns] for each running one and [N] for each final one. Empty is NaN."""
    paid = {}
    for role in RUNNING_ROLES:
        if role in roles:
            parts = [table[name].values() for name in listed(roles[role])]
            sums = [part.reshape(len(table), -1).sum(axis=1) for part in parts]
            paid[role] = np.column_stack(sums)
    for role in FINAL_ROLES:
        if role in roles:
            paid[role] = table[roles[role]].values().reshape(len(table), -1).sum(axis=1)
    return paid


def require_one_outcome(role: str, differing: ndarray, table: Table, schema: Schema) -> None:
    """Refuse the first of the `differing` rows [M], whose final `role` is not their episode's."""
    if len(differing):
        advice = f"if each row has its own, name it as {_ON_EACH_ROW[role]}"
        column = table[schema.roles[role]]
        raise column.fault(differing[0], f"differs within its episode; {advice}")


class Payments:
    """Of steps in the order of their episodes.

    Args:
        table: for messages.
        schema: how the table is read.
        rows: each step's row [N] in the table.
        last: which steps [N] end an episode.
    """

    def __init__(self, table: Table, schema: Schema, rows: ndarray, last: ndarray) -> None:
        self.table = table
        self.schema = schema
        self.rows = rows
        self.last = last
        self.episode = np.cumsum(last) - last

    def rewards(self, paid: Mapping[str, ndarray]) -> tuple[ndarray, ndarray]:
        """The rewards [N], and which steps [N] await an outcome, from `read_payments`' arrays."""
        rewards = np.zeros(len(self.rows))
        pending = np.zeros(len(self.rows), bool)
        for role, amounts in paid.items():
            if role in RUNNING_ROLES:
                self._require_filled(role, amounts)
                self._require_not_repeated(role, amounts[:, 0])
                rewards += SIGNS[role] * amounts.sum(axis=1)
            else:
                outcomes = self._outcomes(role, amounts)
                rewards[self.last] += SIGNS[role] * np.nan_to_num(outcomes)
                pending[self.last] |= np.isnan(outcomes)
        return rewards, pending

    def _outcomes(self, role: str, given: ndarray) -> ndarray:
        """One [episodes] from all that an episode's rows say. Zeros before it say nothing."""
        outcomes = given[self.last]
        early_zeros = (given == 0) & ~self.last
        said = ~np.isnan(given)
        if (early_zeros & (np.nan_to_num(outcomes) != 0)[self.episode]).any():
            said &= ~early_zeros
        outcomes[self.episode[said]] = given[said]
        differs = said & (given != outcomes[self.episode])
        require_one_outcome(role, self.rows[differs], self.table, self.schema)
        return outcomes

    def _require_filled(self, role: str, amounts: ndarray) -> None:
        advice = (
            f"write 0 if there was no {role}, or name the column as {_ONCE[role]} if it comes once "
            "an episode and may not be known yet"
        )
        for name, column in zip(listed(self.schema.roles[role]), amounts.T, strict=True):
            filled = np.ones(len(self.table), bool)
            filled[self.rows] = ~np.isnan(column)
            self.table[name].require(filled, advice)

    def _require_not_repeated(self, role: str, amounts: ndarray) -> None:
        name = self.schema.roles[role]
        if not self.schema.stated or not isinstance(name, str):
            return
        inner = amounts[~self.last]
        episodes = self.episode[~self.last]
        repeated = np.array_equal(inner, amounts[self.last][episodes])
        if repeated and len(np.unique(episodes)) >= 3 and len(np.unique(inner)) > 1:
            raise InputError(
                f"{self.table.source}: {name} is the same on all rows of each episode; name it as "
                f"{_ONCE[role]} to count it once, or as {role}: [{name}] to count every row"
            )

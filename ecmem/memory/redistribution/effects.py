"""What each action earns at each level of an input, as a table and in words."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.tables.dates import moments_of
from ecmem.tables.features import Input

LEVELS = ("low", "middle", "high")
ANY = "any"  # in place of an action or an input

_SLIGHT = 0.25  # of the greatest advantage or loss
_MAX_BINS = 48  # of an input, between which its levels may end
_MIN_BIN_STEPS = 100
_FEW_VALUES = 12  # up to so many, each value is a bin


class Effects(NamedTuple):
    """The late reward that a step earns by each of A actions, at the `LEVELS` of one input.

    Attributes:
        part: the part of the action that is varied, or `ANY` if the steps are taken as they were.
        input: its name, or `ANY` if none matters.
        actions: a name for each, such as "drug=alpha" or "dose low".
        actions_in_words: such as "drug alpha" or "dose 10 to 25".
        conditions: each level in words, such as "age is 20 to 39", or "" if it has no steps.
        credit: [A, 3], with NaN where the action was hardly taken.
        mean: of all steps, as they were.
    """

    part: str
    input: str
    actions: list[str]
    actions_in_words: list[str]
    conditions: list[str]
    credit: ndarray
    mean: float

    def advantages(self) -> ndarray:
        """Each credit [A, 3] less the median action's at that level, or of two less the other's.

        For `ANY` action, it is less the `mean`.
        """
        if self.part == ANY:
            return self.credit - self.mean
        advantages = np.full_like(self.credit, np.nan)
        for level, credit in enumerate(self.credit.T):
            known = credit[np.isfinite(credit)]
            if len(known) > 2:
                advantages[:, level] = credit - np.median(known)
            elif len(known) == 2:
                advantages[:, level] = 2 * (credit - known.mean())
        return advantages

    def size(self) -> float:
        """The greatest advantage or loss."""
        return float(np.abs(np.nan_to_num(self.advantages())).max())


class _Cell(NamedTuple):
    advantage: float
    condition: str

    def __str__(self) -> str:
        where = f" where {self.condition}" if self.condition != ANY else ""
        side = "more" if self.advantage > 0 else "less"
        return f"{abs(self.advantage):.3g} {side}{where}"


def verdicts(tables: list[Effects]) -> list[str]:
    """For each action, where it gains and loses most, if that is not slight. The best is first."""
    of_actions = [table for table in tables if table.part != ANY]
    cells: dict[str, list[_Cell]] = {}
    for table in of_actions:
        for action, cell in _cells(table):
            cells.setdefault(action, []).append(cell)
    slight = _SLIGHT * max(map(Effects.size, of_actions), default=0.0)
    sentences = []
    for action in sorted(cells, key=lambda action: max(cells[action]), reverse=True):
        told = _worth_telling(cells[action], slight)
        if told:
            sentences.append(f"{action} earns {', and '.join(map(str, told))}")
    return sentences


def _worth_telling(cells: list[_Cell], slight: float) -> list[_Cell]:
    """An action's greatest gain and loss; or its mean, if no input changes that much."""
    best = max(cells)
    worst = min(cells)
    if best.advantage - worst.advantage <= slight:
        mean = float(np.mean([cell.advantage for cell in cells]))
        return [_Cell(mean, ANY)] if abs(mean) > slight else []
    told = []
    if best.advantage > slight:
        told.append(best)
    if worst.advantage < -slight:
        told.append(worst)
    return told


def _cells(table: Effects) -> Iterator[tuple[str, _Cell]]:
    for action, advantages in zip(table.actions_in_words, table.advantages(), strict=True):
        for advantage, condition in zip(advantages.tolist(), table.conditions, strict=True):
            if np.isfinite(advantage):
                yield action, _Cell(advantage, condition)


def thirds(values: ndarray) -> ndarray:
    """Masks [3, N] of the low, middle and high values. A flag has no middle."""
    lower, upper = np.quantile(values, [1 / 3, 2 / 3])
    low = (values < lower) | (values == values.min())
    high = ((values > upper) | (values == values.max())) & ~low
    return np.stack([low, ~low & ~high, high])


def best_levels(values: ndarray, effects: ndarray) -> ndarray:
    """Masks [3, N] of the three ranges of `values` [N] within which `effects` [A, N] vary least.

    So a threshold, or one week of six, is not averaged with its neighbours. Ranges end at
    quantiles, and an effect that grows evenly gets thirds.
    """
    count = 3 * int(np.clip(len(values) // (3 * _MIN_BIN_STEPS), 1, _MAX_BINS // 3))
    starts = np.unique(values)
    if len(starts) > max(count, _FEW_VALUES):
        starts = np.unique(np.quantile(values, np.arange(count) / count, method="higher"))
    if len(starts) <= len(LEVELS):
        return thirds(values) if len(starts) < len(LEVELS) else _ranges(values, *starts[1:])

    bins = np.searchsorted(starts, values, side="right") - 1
    steps_before = np.r_[0, np.bincount(bins).cumsum()]
    sums_before = np.array([np.r_[0, np.bincount(bins, row).cumsum()] for row in effects])

    def explained(cuts: tuple[int, int]) -> float:
        ends = [0, *cuts, len(starts)]
        return float(np.sum(np.diff(sums_before[:, ends]) ** 2 / np.diff(steps_before[ends])))

    middle, high = max(combinations(range(1, len(starts)), 2), key=explained)
    return _ranges(values, starts[middle], starts[high])


def _ranges(values: ndarray, middle: float, high: float) -> ndarray:
    """Masks [3, N] of the low values, and of those from `middle` and from `high` on."""
    return np.digitize(values, [middle, high]) == np.arange(len(LEVELS))[:, None]


def condition_of(column: Input, values: ndarray) -> str:
    """That an input has one of those `values` [N], in words. It is empty if there are none."""
    if not len(values):
        return ""
    if column.kind in ("category", "empty"):
        return column.condition(0.5, above=bool(values[0] > 0.5))
    return f"{column.name} is {range_of(column, values)}"


def range_of(column: Input, values: ndarray) -> str:
    """The least and the greatest of an input's `values` [N], as in "20 to 39"."""
    ends = np.array([values.min(), values.max()], float)
    if column.kind == "date":
        texts = moments_of(ends).astype("M8[D]").astype(str).tolist()
    elif ends[0] == ends[1]:
        texts = [f"{ends[0]:.6g}"]
    else:
        decimals = max(2 - math.floor(math.log10(ends[1] - ends[0])), 0)  # three digits of the span
        texts = [f"{round(end, decimals) + 0.0:.12g}" for end in ends.tolist()]  # never -0
    return " to ".join(dict.fromkeys(texts))

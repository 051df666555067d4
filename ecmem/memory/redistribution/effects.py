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
_SURE = 1.96  # standard errors, for a 95% interval
_SURELY_VARIES = 4.0  # standard errors, since many inputs and levels are compared
_NEGLIGIBLE = 0.05  # of an advantage: a margin that is not worth telling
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
        errors: [A, 3], the standard errors of the `advantages`; 0 where they are the model's alone.
        mean: of all steps, as they were.
    """

    part: str
    input: str
    actions: list[str]
    actions_in_words: list[str]
    conditions: list[str]
    credit: ndarray
    errors: ndarray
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

    def margins(self) -> ndarray:
        """Half the width [A, 3] of each advantage's 95% interval."""
        return _SURE * self.errors

    def size(self) -> float:
        """The greatest advantage or loss that is clear of chance."""
        sizes = np.abs(self.advantages())
        return float(sizes.max(where=sizes > self.margins(), initial=0))

    def varies(self) -> bool:
        """Whether some action's lead over another clearly differs between two levels."""
        leads = self.credit[:, None] - self.credit[None]
        errors = np.maximum(self.errors[:, None], self.errors[None])
        return any(
            np.any(
                np.abs(leads[..., one] - leads[..., other])
                > _SURELY_VARIES * np.hypot(errors[..., one], errors[..., other])
            )
            for one, other in combinations(range(len(LEVELS)), 2)
        )


class _Cell(NamedTuple):
    advantage: float
    condition: str
    margin: float

    def __str__(self) -> str:
        where = f" where {self.condition}" if self.condition != ANY else ""
        side = "more" if self.advantage > 0 else "less"
        size = abs(self.advantage)
        if self.margin < _NEGLIGIBLE * size:
            return f"{size:.3g} {side}{where}"
        decimals = max(1 - math.floor(math.log10(self.margin)), 0)
        return f"{size:.{decimals}f} ± {self.margin:.{decimals}f} {side}{where}"


def verdicts(tables: list[Effects]) -> list[str]:
    """For each action, where it gains and loses most, if that is clear and not slight.

    The best is first.
    """
    of_actions = [table for table in tables if table.part != ANY]
    cells: dict[str, list[_Cell]] = {}
    for table in of_actions:
        for action, cell in _cells(table):
            cells.setdefault(action, []).append(cell)
    slight = _SLIGHT * max(map(Effects.size, of_actions), default=0.0)
    told = {action: _worth_telling(own, slight) for action, own in cells.items()}
    ranked = sorted(filter(told.get, told), key=lambda action: told[action][0], reverse=True)
    return [f"{action} earns {', and '.join(map(str, told[action]))}" for action in ranked]


def _worth_telling(cells: list[_Cell], slight: float) -> list[_Cell]:
    """An action's surest gain and loss; or its mean, if no input changes that much."""
    if max(cells).advantage - min(cells).advantage <= slight:
        mean = float(np.mean([cell.advantage for cell in cells]))
        margin = float(np.mean([cell.margin for cell in cells]))
        cells = [_Cell(mean, ANY, margin)]
    clear = [cell for cell in cells if abs(cell.advantage) > max(slight, cell.margin)]
    clear.sort(key=lambda cell: abs(cell.advantage) - cell.margin)
    gains = [cell for cell in clear if cell.advantage > 0]
    losses = [cell for cell in clear if cell.advantage < 0]
    return gains[-1:] + losses[-1:]


def _cells(table: Effects) -> Iterator[tuple[str, _Cell]]:
    advantages = table.advantages()
    margins = table.margins()
    for row, level in np.argwhere(np.isfinite(advantages)):
        cell = _Cell(advantages[row, level], table.conditions[level], margins[row, level])
        yield table.actions_in_words[row], cell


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
    starts = _bin_starts(values, count)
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


def few_bins(values: ndarray) -> ndarray:
    """Masks [L, N] of up to a dozen ranges of `values` [N], from the lowest."""
    return _ranges(values, *_bin_starts(values, _FEW_VALUES)[1:])


def same_ranges(masks: ndarray, values: ndarray, others: ndarray) -> ndarray:
    """Masks [L, M] of `others` [M], by the rising ranges that `masks` [L, N] make of `values`."""
    filled = np.flatnonzero(masks.any(axis=1))
    starts = [values[masks[level]].min() for level in filled[1:]]
    return filled[np.digitize(others, starts)] == np.arange(len(masks))[:, None]


def _bin_starts(values: ndarray, count: int) -> ndarray:
    """The least value of each of about so many bins."""
    starts = np.unique(values)
    if len(starts) <= max(count, _FEW_VALUES):
        return starts
    return np.unique(np.quantile(values, np.arange(count) / count, method="higher"))


def _ranges(values: ndarray, *starts: float) -> ndarray:
    """Masks [L, N] of the lowest values, and of those from each of the rising `starts` on."""
    return np.digitize(values, starts) == np.arange(len(starts) + 1)[:, None]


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

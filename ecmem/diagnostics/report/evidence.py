"""Means with their intervals, and whether two of them differ by more than chance."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ecmem.diagnostics.statistics import Statistic
from ecmem.runs.progress import Row

_MAX_DECIMALS = 6  # smaller numbers are written with an exponent


class Sample(NamedTuple):
    """The `mean` and the unbiased `variance` of `size` returns. The variance of one is 0."""

    mean: float
    variance: float
    size: int

    @classmethod
    def of(cls, returns: Sequence[float]) -> "Sample":
        variance = np.var(returns, ddof=1) if len(returns) > 1 else 0.0
        return cls(float(np.mean(returns)), float(variance), len(returns))

    @classmethod
    def of_evaluation(cls, row: Row, episodes: int) -> "Sample":
        """From a row of progress.csv, whose deviation has the divisor n."""
        if episodes < 2 or "eval_return_std" not in row:
            return cls(row["eval_return"], 0.0, 1)
        variance = row["eval_return_std"] ** 2 * episodes / (episodes - 1)
        return cls(row["eval_return"], variance, episodes)

    @property
    def statistic(self) -> Statistic:
        """The mean with Student's 95% interval, whose ends are NaN for one return."""
        margin = _margin(self.variance / self.size, degrees=self.size - 1, tests=1)
        return Statistic(self.mean, self.mean - margin, self.mean + margin)


def difference(one: Sample, other: Sample, tests: int = 1) -> Statistic:
    """The first mean less the second, with the wider of Student's and Welch's 95% intervals.

    Welch's allows for unequal variances. Student's pools them, so that a few returns which happen
    to be alike do not pass for certain. With one return on each side, the ends are NaN.

    Args:
        tests: how many such differences this one was picked from, for Bonferroni's correction.
    """
    samples = (one, other)
    degrees = one.size + other.size - 2
    pooled = sum(each.variance * (each.size - 1) for each in samples) / max(degrees, 1)
    margin = _margin(pooled * (1 / one.size + 1 / other.size), degrees, tests)

    if min(one.size, other.size) > 1 and pooled > 0:
        variances = np.array([each.variance / each.size for each in samples])  # of the two means
        shares = variances / variances.sum()
        welch_degrees = 1 / np.sum(shares**2 / [one.size - 1, other.size - 1])
        margin = max(margin, _margin(variances.sum(), welch_degrees, tests))
    gap = one.mean - other.mean
    return Statistic(gap, gap - margin, gap + margin)


def in_figures(statistic: Statistic, signed: bool = False) -> str:
    """A value and any interval, as "0.64 [0.30, 0.98]", with no more digits than that warrants."""
    if math.isnan(statistic.low):
        return rounded(statistic.value, statistic, signed)
    value, low, high = (rounded(number, statistic, signed) for number in statistic)
    return f"{value} [{low}, {high}]"


def rounded(number: float, like: Statistic, signed: bool = False) -> str:
    """The number, to the second digit of the width of `like`, or else to its own third."""
    sign = "+" if signed else ""
    width = like.high - like.low
    if not 1e-6 * abs(like.value) < width < math.inf:
        width = abs(like.value) / 10
    decimals = 0
    if 0 < width < math.inf:
        decimals = max(1 - math.floor(math.log10(width)), 0)
    style = ".3g" if decimals > _MAX_DECIMALS else f",.{decimals}f"
    return format(number, f"{sign}z{style}").replace("-", "\N{MINUS SIGN}")


def _margin(variance: float, degrees: float, tests: int) -> float:
    """Half the width of the 95% interval of an estimate with that variance."""
    if not degrees:
        return math.nan
    return float(stdtrit(degrees, 1 - 0.025 / tests)) * math.sqrt(variance)

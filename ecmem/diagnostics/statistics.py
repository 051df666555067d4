"""Comparing agents on few runs, after Agarwal et al. (2021), "Deep Reinforcement Learning at the
Edge of the Statistical Precipice".

Scores come as one array of runs for each task. Intervals are 95% percentile intervals of a
bootstrap that resamples the runs within each task.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.stats import bootstrap, trim_mean


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def interquartile_mean(scores: Sequence[ndarray]) -> Estimate:
    """The mean of all runs but the lowest and highest quarters, each rounded down."""
    found = with_interval(lambda *tasks: trim_mean(np.concatenate(tasks, -1), 0.25, -1), scores)
    return Estimate(*map(float, found))


def improvement(scores: Sequence[ndarray], baseline: Sequence[ndarray]) -> Estimate:
    """The chance that a run beats a baseline's on a task picked at random. A tie counts half."""

    def chance(*tasks: ndarray) -> ndarray:
        pairs = zip(tasks[: len(scores)], tasks[len(scores) :], strict=True)
        signs = [np.sign(ours[..., None] - theirs[..., None, :]) for ours, theirs in pairs]
        return (1 + np.mean([each.mean(axis=(-2, -1)) for each in signs], axis=0)) / 2

    return Estimate(*map(float, with_interval(chance, [*scores, *baseline])))


def profile(scores: Sequence[ndarray], levels: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """The share of runs above each level, averaged over tasks, and the ends of its interval."""
    above = [1.0 * (runs > levels[:, None]) for runs in scores]
    return with_interval(lambda *tasks: np.mean([x.mean(-1) for x in tasks], 0), above, 2000)


def with_interval(
    statistic: Callable[..., ndarray], samples: Sequence[ndarray], resamples: int = 10_000
) -> tuple[ndarray, ndarray, ndarray]:
    """A statistic of the samples' last axes, and the ends of its interval."""
    value = statistic(*samples)
    if not value.size or not all(np.isfinite(sample).all() for sample in samples):
        return value * np.nan, value * np.nan, value * np.nan

    # SciPy asks for two runs in each sample, so a lone one is given twice and read once.
    def resampled(*drawn: ndarray, axis: int) -> ndarray:
        return statistic(*(x[..., : y.shape[-1]] for x, y in zip(drawn, samples, strict=True)))

    padded = [x if x.shape[-1] > 1 else np.repeat(x, 2, -1) for x in samples]
    options = {"n_resamples": resamples, "axis": -1, "method": "percentile"}
    found = bootstrap(padded, resampled, rng=np.random.default_rng(0), **options)
    return value, found.confidence_interval.low, found.confidence_interval.high

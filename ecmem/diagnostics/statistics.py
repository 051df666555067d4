"""Comparing agents on few runs, after Agarwal et al. (2021), "Deep Reinforcement Learning at the
Edge of the Statistical Precipice".

Scores come as one array of runs for each task. Intervals are 95% percentile intervals of a
bootstrap that resamples the runs within each task.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray
from scipy.stats import trim_mean

_RESAMPLES = 10_000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def interquartile_mean(scores: Sequence[ndarray]) -> Estimate:
    """The mean of all runs but the lowest and highest quarters, each rounded down."""
    rng = np.random.default_rng(0)
    pooled = np.concatenate([_with_resamples(runs, rng) for runs in scores], axis=1)
    return _estimate(trim_mean(pooled, 0.25, axis=1))


def improvement(scores: Sequence[ndarray], baseline: Sequence[ndarray]) -> Estimate:
    """The chance that a run beats a baseline's on a task picked at random. A tie counts half."""
    rng, chances = np.random.default_rng(0), []
    for ours, theirs in zip(scores, baseline, strict=True):
        gaps = _with_resamples(ours, rng)[:, :, None] - _with_resamples(theirs, rng)[:, None]
        chances.append((1 + np.sign(gaps).mean(axis=(1, 2))) / 2)
    return _estimate(np.mean(chances, axis=0))


def _with_resamples(runs: ndarray, rng: np.random.Generator) -> ndarray:
    """The runs themselves in row 0, and a resample in each other row."""
    return np.vstack([runs, rng.choice(runs, (_RESAMPLES, len(runs)))])


def _estimate(values: ndarray) -> Estimate:
    return Estimate(float(values[0]), *np.percentile(values[1:], [2.5, 97.5]).tolist())

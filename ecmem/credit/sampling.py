"""Random trajectories and segments of stored steps, whose number does not grow with theirs."""

import math

import numpy as np
from numpy import ndarray

from ecmem.credit.model import CreditModel
from ecmem.credit.segments import Segments
from ecmem.credit.steps import Slices, Source

FIT_STEPS = 65_536  # that the segments of one fit are read from

_MAX_VALUES = 2**25  # steps × inputs, that are held at once
_MIN_SEGMENTS = 24  # if even these have too many steps, every so many is read
_MAX_SEGMENTS = 4000


def read_trajectories(
    source: Source, model: CreditModel, rng: np.random.Generator
) -> tuple[Slices, ndarray, ndarray]:
    """Random trajectories, each step's payment [T], and whether it closes a segment [T]."""
    limits = (2 * _MIN_SEGMENTS, 2 * _MAX_SEGMENTS)
    steps = source.trajectories(int(1.2 * FIT_STEPS), limits, rng)
    if model.prompt is not None:  # then every step's features are needed
        steps = steps.only(slice(FIT_STEPS))
    parts = model.read_parts(steps, source.inputs)
    return steps, model.amounts(steps, parts), model.closes(steps, parts)


def read_segments(source: Source, model: CreditModel, rng: np.random.Generator) -> Segments | None:
    """Random whole segments, unless none has more than one step."""
    steps, amounts, closes = read_trajectories(source, model, rng)
    lasts, sizes = steps.split(closes)
    firsts = lasts - sizes + 1
    has_a_start = (steps.times[firsts] > 0) | source.begins_an_episode(steps)[firsts]
    is_whole = has_a_start & closes[lasts] & ~steps.pending[lasts]
    chosen = rng.permutation(np.flatnonzero(is_whole))
    width = sum(part.shape[1] for part in source.inputs(steps.slots[:1]))
    max_steps = min(FIT_STEPS, _MAX_VALUES // width)
    affordable = np.searchsorted(np.cumsum(sizes[chosen]), max_steps, "right")
    chosen = chosen[: np.clip(affordable, _MIN_SEGMENTS, _MAX_SEGMENTS)]
    lasts = lasts[chosen]
    sizes = sizes[chosen]
    if not np.any(sizes > 1):
        return None

    stride = math.ceil(sizes.sum() / max_steps)
    counts = np.ceil(sizes / stride).astype(np.int64)
    owners = np.repeat(np.arange(len(sizes)), counts)
    before_the_payment = np.cumsum(counts)[owners] - 1 - np.arange(len(owners))
    rows = lasts[owners] - stride * before_the_payment
    following = np.r_[np.where(steps.times[1:] > 0, amounts[1:], 0.0), 0.0]
    variation = max(sizes.sum() * steps.rewards.var(), 1e-300)
    return Segments(
        features=model.features,
        inputs=source.inputs(steps.slots[rows]),
        counts=counts,
        sizes=sizes,
        payments=amounts[lasts],
        following=following[lasts],
        ends=steps.ends[lasts],
        episodes=np.cumsum(steps.times == 0)[lasts],
        share=float(np.sum(amounts[lasts] ** 2) / variation),
    )

"""The pasts that are tried. A new kind is a field of `Past`, and a line of `wider_pasts`."""

import itertools
from collections import Counter

import numpy as np

from ecmem.history.columns import columns_of
from ecmem.history.past import Lookup, Past
from ecmem.history.steps import LatestSteps

MAX_STATE = 160  # the widest state that is tried

_WINDOWS = 1, 2, 4, 8
_MAX_LOOKUPS = 16
_MAX_LEVELS = 64


def wider_pasts(steps: LatestSteps, known: Past, far: bool) -> list[Past]:
    """Each past that has one part more than `known`, the nearest first. Windows alone, or `far`."""
    wider = [
        known._replace(
            obs_window=max(window, known.obs_window),
            action_window=max(window, known.action_window),
        )
        for window in _WINDOWS
    ]
    if far:
        wider += [
            known._replace(first=True),
            known._replace(obs_sums=True),
            known._replace(action_sums=True),
            known._replace(obs_fading=True),
            known._replace(action_fading=True),
        ]
    if far and not known.lookup:
        wider += [known._replace(lookup=lookup) for lookup in _lookups(steps)]
    if not known.totals:  # which name the columns of the actions as they are kept now
        wider.append(known._replace(amounts=False))
    return [past for past in wider if past != known and steps.tracker(past).size <= MAX_STATE]


def narrower_pasts(steps: LatestSteps, known: Past, wider: Past) -> list[Past]:
    """`wider`, and the forms of it that add less to `known`, the smallest first."""
    pasts = []
    for window in range(max(wider.obs_window, wider.action_window) + 1):
        of_obs = max(min(window, wider.obs_window), known.obs_window)
        of_actions = max(min(window, wider.action_window), known.action_window)
        pasts += [
            wider._replace(obs_window=of_obs, action_window=known.action_window),
            wider._replace(obs_window=known.obs_window, action_window=of_actions),
            wider._replace(obs_window=of_obs, action_window=of_actions),
        ]
    if steps.may_be_amounts and not known.has_actions:
        pasts += [past._replace(amounts=True) for past in pasts if past.has_actions]
    pasts = [past for past in dict.fromkeys(pasts) if past != known]
    return sorted(pasts, key=lambda past: steps.tracker(past).size)


def with_levels(steps: LatestSteps, past: Past) -> Past:
    """That past, with a category for each count that a new lookup has given."""
    if not past.lookup or past.lookup.levels:
        return past
    counts = steps.shown(past, np.arange(len(steps.slots)))[:, -1]
    levels = min(int(counts.max()) + 1, _MAX_LEVELS)
    return past._replace(lookup=past.lookup._replace(levels=levels))


def _lookups(steps: LatestSteps) -> list[Lookup]:
    """One for each pair of the observation's categories that have as many values."""
    columns = columns_of("obs", steps.graph.observation_space)
    names = [column.name for column in columns]
    sizes = Counter(column.name for column in columns if column.value is not None)
    lookups = [
        Lookup(counted=names.index(counted), key=names.index(key), values=sizes[key])
        for counted, key in itertools.product(sizes, repeat=2)
        if sizes[counted] == sizes[key]
    ]
    return lookups[:_MAX_LOOKUPS]

"""What `redistribute` may be: a choice by evidence, a rival's name, or a method of a user's own."""

from typing import Protocol, cast, runtime_checkable

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.core.errors import InputError
from ecmem.core.fields import Field
from ecmem.core.imports import locate
from ecmem.core.settings import UNSAVED
from ecmem.credit.fit import METHODS
from ecmem.credit.sampling import FIT_STEPS
from ecmem.memory.redistribution.steps import StoredSteps


@runtime_checkable
class Redistribution(Protocol):
    """A method of reward redistribution. An episode is a dict, as `EpisodicMemory.get` gives it."""

    def fit(self, episodes: list[dict]) -> None:
        """Learn from the latest episodes that have ended."""

    def __call__(self, episode: dict) -> ArrayLike:
        """The credit [T] of an episode's steps. The episode may not have ended yet."""


Method = bool | str | Redistribution


def check_method(method: object) -> None:
    """Refuse what is neither True, a rival's name, nor a `Redistribution`."""
    if method is True or (isinstance(method, str) and method in METHODS):
        return
    if isinstance(method, type) or not isinstance(method, Redistribution):
        raise InputError(
            f"rewards are redistributed by True, by one of {', '.join(map(repr, METHODS))}, or by "
            f"an object with fit(episodes) and __call__(episode), and not by {method!r}"
        )


def load_method(value: object) -> Method:
    """The method that the setting `redistribute` stands for, which may be a "module:name".

    One that could not be saved counts as True, which is enough to open its run.
    """
    if value is False or value == UNSAVED:
        return bool(value)
    if isinstance(value, str) and ":" in value:
        value = locate(value, "redistribute")
    if isinstance(value, type):
        value = value()
    check_method(value)
    return cast(Method, value)


def fit_own(method: Redistribution, graph: StoredSteps, before_id: int) -> None:
    """Fit it to the latest episodes that ended before that step, or else to the unfinished ones."""
    store = graph.store
    ends = store.live("terminated") | store.live("truncated")
    earlier = [ids[ids < before_id] for ids in graph.trajectories() if ids[0] < before_id]
    ended = [ids for ids in earlier if ends[store.slots(ids[-1:])].all()]
    episodes = []
    steps = 0
    for ids in reversed(ended or earlier):
        episodes.append(_episode(graph, store.slots(ids)))
        steps += len(ids)
        if steps >= FIT_STEPS:
            break
    method.fit(episodes[::-1])


def own_credit(method: Redistribution, graph: StoredSteps, slots: ndarray) -> ndarray:
    """Its credit [T] for the trajectory in those slots."""
    name = f"the result of {type(method).__name__}"
    credit = Field.of(name, float).check(method(_episode(graph, slots)), len(slots))
    if not np.isfinite(credit).all():
        raise InputError(f"{name} is not finite")
    return credit


def _episode(graph: StoredSteps, slots: ndarray) -> dict:
    episode = graph.read(slots)
    del episode["credit"]
    return episode

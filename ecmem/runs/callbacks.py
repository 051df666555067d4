"""Telling a user's callbacks of a run's events."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ecmem.core.errors import InputError, hint
from ecmem.core.imports import locate

EVENTS = ("on_start", "on_step", "on_update", "on_episode", "on_evaluation", "on_end")


class Callbacks:
    """Each is an object with some of the `EVENTS` as methods, its class, or the name of either.

    Attributes:
        stop: whether one has returned True.
    """

    def __init__(self, objects: Any, functions: Mapping[str, Callable[..., Any] | None]) -> None:
        self.stop = False
        self._listeners: dict[str, list[Callable[..., Any]]] = defaultdict(list)
        for event, function in functions.items():
            if function is not None and not callable(function):
                raise InputError(f"a callback is a function of (run, row), not {function!r:.60}")
            self._listeners[event] += [function] if function else []
        for each in listed(objects):
            self._add(locate(each, "callback") if isinstance(each, str) else each)

    def __call__(self, event: str, *arguments: Any) -> None:
        for listener in self._listeners[event]:
            answer = listener(*arguments)
            self.stop |= isinstance(answer, bool | np.bool_) and bool(answer)

    def listens_to(self, event: str) -> bool:
        return bool(self._listeners[event])

    def _add(self, callback: Any) -> None:
        callback = callback() if isinstance(callback, type) else callback
        names = [x for x in dir(callback) if x.startswith("on_") and callable(getattr(callback, x))]
        for name in names:
            if name not in EVENTS:
                raise InputError(f"a callback has no event {name!r}; {hint(name, EVENTS)}")
            self._listeners[name].append(getattr(callback, name))
        if not names:
            raise InputError(f"the callback {callback!r:.60} has none of {', '.join(EVENTS)}")


def listed(callbacks: Any) -> list[Any]:
    return list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks] * bool(callbacks)

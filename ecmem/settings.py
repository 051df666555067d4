"""Settings: frozen dataclasses that convert and check their own fields."""

import dataclasses
import inspect
import math
import os
import re
import types
import typing
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

from ecmem.errors import InputError, InputWarning, hint
from ecmem.structured_text import as_typed, parse

UNSAVED = "<not saved>"  # stands in a config for what only a Python program can supply

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_WANTED = {
    int: "a whole number",
    float: "a finite number",
    bool: "true or false",
    str: "text",
    tuple: "a list of numbers such as 256,256",
    list: "a list",
    dict: "a mapping such as {key: value}",
}


def setting(
    default: Any,
    meaning: str,
    *,
    least: float = -math.inf,
    most: float = math.inf,
    above: float = -math.inf,
    choices: tuple[str, ...] = (),
) -> Any:
    """A field of a config class, with its documentation and its limits."""
    metadata = {"meaning": meaning, "limits": (least, most, above), "choices": choices}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def changed(base: type["Settings"], name: str, default: Any) -> Any:
    """A field that a subclass takes over from `base`, with another default."""
    return dataclasses.field(default=default, metadata=base.__dataclass_fields__[name].metadata)


@dataclasses.dataclass(frozen=True)
class Settings:
    """Each field also takes its value as text, the way it would be typed."""

    def __post_init__(self) -> None:
        kinds = typing.get_type_hints(type(self))
        for field in dataclasses.fields(self):
            value = convert(field.name, getattr(self, field.name), kinds[field.name])
            _check_limits(field, value)
            object.__setattr__(self, field.name, value)

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> typing.Self:
        """An instance from those of `values` that are its own."""
        return cls(**{name: values[name] for name in cls.names() if name in values})

    @classmethod
    def documented(cls) -> list[dict[str, Any]]:
        """Each setting's name, default and meaning."""
        return [
            {
                "name": field.name,
                "default": field.default_factory()
                if callable(field.default_factory)
                else field.default,
                "meaning": field.metadata.get("meaning", ""),
            }
            for field in dataclasses.fields(cls)
        ]

    def as_dict(self) -> dict[str, Any]:
        """Each setting's value, by its name."""
        return {name: getattr(self, name) for name in self.names()}


def require_known(names: Iterable[str], known: Iterable[str], owner: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise InputError(f"{owner} has no setting {name!r}; {hint(name, known)}")


def warn_of_thousands(name: str, value: Any) -> None:
    if re.fullmatch(r"\s*[1-9]\d{0,2}\.000\s*", text := as_typed(value)):
        warnings.warn(
            f"{name} is {text}, which is {float(text):.0f}; for thousands, leave the point out",
            InputWarning,
            stacklevel=1,
        )


def truth_as_meant(arguments: dict[str, Any], find_function: Callable[[], Any]) -> dict[str, Any]:
    """The arguments, with words such as `no` as True or False where the function's default is one.

    To Python any such word is true. Where the default does not tell, there is a warning.
    """
    words = {
        name: _TRUTH[value.lower()]
        for name, value in arguments.items()
        if isinstance(value, str) and value.isalpha() and value.lower() in _TRUTH
    }
    if not words:
        return arguments
    function, meant = find_function(), dict(arguments)
    parameters = inspect.signature(function).parameters if callable(function) else {}
    for name, truth in words.items():
        default = parameters[name].default if name in parameters else None
        if isinstance(default, bool):
            meant[name] = truth
        elif not isinstance(default, str):
            text = f"{name} is the text {arguments[name]!r}; for a switch, write true or false"
            warnings.warn(text, InputWarning, stacklevel=1)
    return meant


def convert(name: str, value: Any, kind: Any) -> Any:
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kind, *others = typing.get_args(kind)
        word = value.strip().lower() if isinstance(value, str) else None
        if type(None) in others and (value is None or word in ("none", "null")):
            return None
        if word is not None and any(word in typing.get_args(other) for other in others):
            return word
    if kind is int:
        warn_of_thousands(name, value)
    item_kind = (typing.get_args(kind) or (Any,))[0]
    kind = typing.get_origin(kind) or kind
    if kind not in _WANTED:
        return value
    try:
        return _as(kind, value, item_kind)
    except (TypeError, ValueError, KeyError, OverflowError):
        raise InputError(f"{name} must be {_WANTED[kind]}, not {value!r:.80}") from None


def _as(kind: type, value: Any, item_kind: Any = Any) -> Any:
    if kind is bool:
        return _TRUTH[str(value).strip().lower()]
    if kind is int or kind is float:
        return _number(kind, value)
    if kind is str:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str | Real):
            raise TypeError
        return as_typed(value)
    if isinstance(value, str):
        value = parse(value if kind is dict or value.lstrip().startswith("[") else f"[{value}]")
    if kind is dict:
        if not isinstance(value, Mapping | None):
            raise TypeError
        return dict(value or {})
    if not isinstance(value, list | tuple | np.ndarray):
        value = [] if value is None and kind is list else [value]
    return kind(item if item_kind is Any else _as(item_kind, item) for item in value)


def _number(kind: type, value: Any) -> int | float:
    if isinstance(value, str):
        value = int(value) if value.strip().isdigit() else float(value)
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError
    if kind is int and not (isinstance(value, Integral) or float(value).is_integer()):
        raise ValueError
    return kind(value)


def _check_limits(field: dataclasses.Field[Any], value: Any) -> None:
    if value is None or not field.metadata:
        return
    if (choices := field.metadata["choices"]) and value not in choices:
        raise InputError(f"{field.name} cannot be {value!r}; {hint(value, choices)}")
    least, most, above = field.metadata["limits"]
    for number in value if isinstance(value, tuple) else [value]:
        if isinstance(number, int | float) and not (least <= number <= most and number > above):
            limits = [("above", above), ("at least", least), ("at most", most)]
            wanted = " and ".join(f"{word} {end:g}" for word, end in limits if math.isfinite(end))
            raise InputError(f"{field.name} must be {wanted}, not {number}")

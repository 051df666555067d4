"""Settings: frozen dataclasses that convert and check their own fields."""

import dataclasses
import os
import re
import types
import typing
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from ecmem.core.errors import InputError, hint
from ecmem.core.imports import as_named
from ecmem.core.structured_text import number, parse

UNSAVED = "<not saved>"  # stands in a config for what only a Python program can supply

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
    least: float | None = None,
    most: float | None = None,
    above: float | None = None,
    choices: tuple[str, ...] = (),
) -> Any:
    """A field of a config class, with its documentation and its limits."""
    limits = {"above": above, "at least": least, "at most": most}
    limits = {word: end for word, end in limits.items() if end is not None}
    metadata = {"meaning": meaning, "limits": limits, "choices": choices}
    if isinstance(default, list | dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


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
        """Those of its settings."""
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> typing.Self:
        """An instance from those of `values` that are its own."""
        return cls(**{name: values[name] for name in cls.names() if name in values})

    def documented(self) -> list[dict[str, Any]]:
        """Each setting's name and meaning, with its value here as the default."""
        return [
            {
                "name": x.name,
                "default": getattr(self, x.name),
                "meaning": x.metadata.get("meaning", ""),
            }
            for x in dataclasses.fields(self)
        ]

    def as_dict(self) -> dict[str, Any]:
        """Each setting's value, by its name."""
        return {name: getattr(self, name) for name in self.names()}


def require_known(names: Iterable[str], known: Iterable[str], owner: str) -> None:
    known = list(known)
    for name in names:
        if name not in known:
            raise InputError(f"{owner} has no setting {name!r}; {hint(name, known)}")


def convert(name: str, value: Any, kind: Any) -> Any:
    """The value as that type. A setting of any type holds a part by its module:name."""
    if typing.get_origin(kind) in (types.UnionType, typing.Union):
        kind, *others = typing.get_args(kind)
        word = value.strip().lower() if isinstance(value, str) else None
        if type(None) in others and (value is None or word in ("none", "null")):
            return None
        if word is not None and any(word in typing.get_args(other) for other in others):
            return word
    origin = typing.get_origin(kind) or kind
    if origin not in _WANTED:
        return as_named(value) if kind is Any else value
    try:
        return _adapter(kind).validate_python(_read(name, value, kind))
    except InputError:
        raise
    except (ValueError, OverflowError):
        raise InputError(f"{name} must be {_WANTED[origin]}, not {value!r:.80}") from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    config = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True)
    return TypeAdapter(kind, config=config)


def _read(name: str, value: Any, kind: Any) -> Any:
    """From the ways in which people write a value to one that can be checked against the type."""
    origin, item_kind = typing.get_origin(kind) or kind, (typing.get_args(kind) or (Any,))[0]
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if origin in (int, float):
        if isinstance(value, bool):
            raise ValueError
        return number(name, value) if isinstance(value, str) else value
    if origin in (str, bool):
        text = str(value) if isinstance(value, str | Real | os.PathLike) else value
        return text.strip() if origin is bool and isinstance(text, str) else text
    if origin not in (dict, list, tuple):
        return value
    if isinstance(value, str):
        if origin is tuple and re.search(r"(?<![\d\[])\d,\d{3}(?!\d)", value):
            raise _two_ways(name, value)
        with suppress(InputError):
            value = parse(value if origin is dict or value.lstrip()[:1] == "[" else f"[{value}]")
    if origin is dict:
        return {} if value is None else value
    if not isinstance(value, list | tuple | range):
        value = [] if value is None and origin is list else [value]
    if origin is tuple and any(re.fullmatch(r"0\d\d", str(item)) for item in value[1:]):
        raise _two_ways(name, ",".join(map(str, value)))
    return [_read(name, item, item_kind) for item in value]


def _two_ways(name: str, text: str) -> InputError:
    return InputError(
        f"{name} is {text}, whose comma may mark thousands; "
        "write each number without one, and put a space after a comma between numbers"
    )


def _check_limits(field: dataclasses.Field[Any], value: Any) -> None:
    if value is None or not field.metadata:
        return
    if (choices := field.metadata["choices"]) and value not in choices:
        raise InputError(f"{field.name} cannot be {value!r}; {hint(value, choices)}")
    limits = field.metadata["limits"]
    for each in value if isinstance(value, tuple) else [value]:
        if isinstance(each, int | float) and (
            each <= limits.get("above", -np.inf)
            or not limits.get("at least", each) <= each <= limits.get("at most", each)
        ):
            wanted = " and ".join(f"{word} {end:g}" for word, end in limits.items())
            raise InputError(f"{field.name} must be {wanted}, not {each}")

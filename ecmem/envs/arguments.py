"""Arguments of an environment or a wrapper, from text to the types that their defaults show."""

import inspect
import re
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from ecmem.core.errors import InputWarning
from ecmem.core.settings import convert
from ecmem.core.structured_text import plain

_LIKE_A_VALUE = re.compile(r"(?i)true|false|yes|no|on|off|[-+]?[\d.][\d.,_]*(e[-+]?\d+)?")


def as_meant(arguments: Mapping[str, Any], find_function: Callable[[], Any]) -> dict[str, Any]:
    """`no` is False where the default is a switch, and "9.81" a number where it is one."""
    meant, texts = {}, []
    for name, value in arguments.items():
        if type(value) is str and _LIKE_A_VALUE.fullmatch(value.strip()):
            texts.append(name)
        meant[name] = plain(value, name)
    function = find_function() if texts else None
    parameters = inspect.signature(function).parameters if callable(function) else {}
    for name in texts:
        default = parameters[name].default if name in parameters else None
        if isinstance(default, bool):
            meant[name] = convert(name, meant[name], bool)
        elif isinstance(default, int | float):
            value = convert(name, meant[name], float)
            meant[name] = int(value) if isinstance(default, int) and value.is_integer() else value
        elif not isinstance(default, str):
            advice = "write true or false for a switch, and a number with no quotes or commas"
            warnings.warn(f"{name} is the text {meant[name]!r}; {advice}", InputWarning, 1)
    return meant

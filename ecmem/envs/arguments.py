"""Arguments of an environment or a wrapper, from text to the types that their defaults show."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from ecmem.core.errors import InputWarning, warn
from ecmem.core.settings import convert
from ecmem.core.structured_text import plain

_LIKE_A_VALUE = re.compile(r"(?i)true|false|yes|no|on|off|[-+]?[\d.][\d.,_]*(e[-+]?\d+)?")


def as_meant(arguments: Mapping[str, Any], find_function: Callable[[], object]) -> dict[str, Any]:
    """The arguments, with text converted: "no" to False for a switch, "9.81" to a number.

    `find_function` gives the function that takes them. It is called only if there is such text.
    """
    meant = {name: plain(value, name) for name, value in arguments.items()}
    doubtful = [
        name
        for name, value in arguments.items()
        if type(value) is str and _LIKE_A_VALUE.fullmatch(value.strip())
    ]
    if not doubtful:
        return meant
    function = find_function()
    parameters = inspect.signature(function).parameters if callable(function) else {}
    for name in doubtful:
        default = parameters[name].default if name in parameters else None
        meant[name] = _like_default(name, meant[name], default)
    return meant


def _like_default(name: str, text: str, default: object) -> object:
    if isinstance(default, bool):
        return convert(name, text, bool)
    if isinstance(default, int | float):
        number = convert(name, text, float)
        return int(number) if isinstance(default, int) and number.is_integer() else number
    if not isinstance(default, str):
        advice = "write true or false for a switch, and a number with no quotes or commas"
        warn(f"{name} is the text {text!r}; {advice}", InputWarning)
    return text

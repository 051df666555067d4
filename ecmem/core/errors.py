"""The errors that ecmem raises on purpose, and the checks that most of them come from."""

import difflib
import inspect
import math
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any


class InputError(ValueError):
    """A mistake in what was passed in: a setting, a file, an environment or an argument.

    Its one argument is the message, which names the cause and the way out. The command prints that
    as one line, and exits with status 2.
    """


class DataWarning(UserWarning):
    """Something that a file does not say had to be assumed, such as where its episodes end.

    Its one argument is the message, which the loaded memory also keeps in `metadata["notes"]`.
    """


class InputWarning(UserWarning):
    """What was passed in works, but may not do what was meant.

    Its one argument is the message, which says how the input was taken.
    """


class DivergenceError(FloatingPointError):
    """Learning has diverged: a loss, a value or a weight is NaN or infinite.

    Its one argument is the message, which names that quantity. The run's last checkpoint is left
    as it was, and the command exits with status 1.
    """


class WorkersFailedError(RuntimeError):
    """A worker or a shard keeps dying."""


class RunsFailedError(RuntimeError):
    """Some runs of an experiment did not finish."""


def warn(message: str, kind: type[UserWarning]) -> None:
    """Warn at the line that called into ecmem.

    Python shows a message once for each line, so at one of ours it would pass over a later call's.
    """
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith("ecmem."):
        frame = frame.f_back
        level += 1
    warnings.warn(message, kind, stacklevel=level)


def hint(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    if nearest:
        return f"did you mean {nearest[0]!r}?"
    return f"choose from {', '.join(names)}"


def missing_extra(what: str, extra: str) -> InputError:
    """The error for a feature whose optional dependencies are not installed."""
    return InputError(
        f'{what} needs the {extra} extra: in the ecmem folder, pip install ".[{extra}]"'
    )


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int of at least `least`. Floats such as 1e6 count when they are whole."""
    whole = isinstance(value, Integral) or (isinstance(value, Real) and float(value).is_integer())
    if isinstance(value, bool) or not whole or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def number_within(name: str, value: object, least: float, most: float = math.inf) -> float:
    """`value` as a finite float in [least, most]."""
    if isinstance(value, Real) and math.isfinite(value) and least <= float(value) <= most:
        return float(value)
    span = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
    raise InputError(f"{name} must be a finite number {span}, not {value!r}")


def require_finite(what: str, values: Any) -> Any:
    """Return the array `values`, or raise DivergenceError if it holds a NaN or an infinity."""
    if not (abs(values) < math.inf).all():
        raise DivergenceError(
            f"{what} is NaN or infinite; lower learning_rate, or scale the rewards and "
            "observations down"
        )
    return values

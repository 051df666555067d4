"""The decorator for Numba kernels."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first use, and cache the machine code wherever there is a place to write it."""
    try:
        return cast(Function, numba.njit(cache=True)(function))
    except RuntimeError:  # neither the install nor the home folder is writable
        return cast(Function, numba.njit(function))

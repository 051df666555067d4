"""Classes and functions named in text, as "module:name"."""

import pkgutil
from typing import Any

from ecmem.errors import InputError


def locate(path: str, what: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import the {what} {path!r} ({error}); write it as module:name"
        ) from error


def import_path(thing: Any) -> str | None:
    """The text by which another process can `locate` the same thing, if there is one."""
    path = f"{getattr(thing, '__module__', None)}:{getattr(thing, '__qualname__', None)}"
    try:
        return path if not path.startswith("__main__:") and locate(path, "") is thing else None
    except InputError:
        return None

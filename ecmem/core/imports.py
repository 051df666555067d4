"""Classes and functions named in text, as "module:name", and where their modules are sought."""

import importlib
import importlib.util
import pkgutil
import re
import sys
from collections.abc import Mapping
from importlib.machinery import ModuleSpec, PathFinder
from types import FrameType, ModuleType
from typing import Any

from ecmem.core.errors import InputError


class NamedModules:
    """Finds in a folder the modules that were named to ecmem, and those that they import.

    With the folder on `sys.path`, any library that tries an optional import would run a file of
    that name. It is asked last, so an installed module comes first.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.names: set[str] = set()

    @staticmethod
    def installed() -> list["NamedModules"]:
        return [finder for finder in sys.meta_path if isinstance(finder, NamedModules)]

    def install(self) -> None:
        if all(finder.folder != self.folder for finder in self.installed()):
            sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if path is not None or not (name in self.names or self._asked_by_one_of_its_own()):
            return None
        self.names.add(name)
        return PathFinder.find_spec(name, [self.folder])

    def _asked_by_one_of_its_own(self) -> bool:
        frame: FrameType | None = sys._getframe(2)  # noqa: SLF001
        while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen")):
            frame = frame.f_back
        asker = frame.f_globals if frame else {}
        inside = str(asker.get("__file__")).startswith(self.folder)
        return inside and asker.get("__name__", "").partition(".")[0] in self.names


def name_module(path: str) -> None:
    """Let the module in "module:name" come from the working directory of the command."""
    top = re.split(r"[.:]", path)[0]
    for finder in NamedModules.installed():
        if top not in sys.modules:
            finder.names.add(top)


def origin_of(path: str) -> str | None:
    """The first file that importing "module:name" would run, found without running it."""
    (top, *below), found = re.split(r"[.:]", path), None
    if top in sys.modules:
        found = getattr(sys.modules[top], "__spec__", None) or ModuleSpec(top, None, origin=top)
    elif top:
        folders = [finder.folder for finder in NamedModules.installed()]
        found = importlib.util.find_spec(top) or PathFinder.find_spec(top, folders)
    for name in below:
        if found and not found.origin:  # a namespace package, whose folders vary with sys.path
            folders = list(found.submodule_search_locations or [])
            found = PathFinder.find_spec(name, folders) or found
    return (found.origin or str(list(found.submodule_search_locations or [top]))) if found else None


def import_named(module: str) -> ModuleType:
    name_module(module)
    return importlib.import_module(module)


def locate(path: str, what: str) -> Any:
    name_module(path)
    try:
        return pkgutil.resolve_name(path)
    except ImportError as error:
        raise InputError(f"cannot import the {what} {path!r}: {cause_of(error)}") from error
    except (AttributeError, ValueError) as error:
        raise InputError(
            f"cannot import the {what} {path!r} ({error}); write it as module:name"
        ) from error


def cause_of(error: Exception) -> str:
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return str(error)
    return (
        f"{error}; make the module {error.name} importable, by installing it, by PYTHONPATH, "
        "or by running the command in its folder"
    )


def import_path(thing: Any) -> str | None:
    """The text by which another process can `locate` the same thing, if there is one."""
    module = sys.modules.get(getattr(thing, "__module__", ""))
    if module is None or module.__name__ == "__main__":
        return None
    # An instance has no name of its own, but may stand beside its class.
    names = (name for name, value in vars(module).items() if value is thing)
    path = f"{module.__name__}:{getattr(thing, '__qualname__', None) or next(names, None)}"
    try:
        return path if locate(path, "") is thing else None
    except InputError:
        return None


def as_named(part: Any) -> Any:
    """Its "module:name" if it has one, or else the part itself."""
    if isinstance(part, Mapping):
        return {key: as_named(value) for key, value in part.items()}
    return (callable(part) and import_path(part)) or part


def search_path() -> tuple[list[str], list[NamedModules]]:
    """What another process needs in order to import what this one can."""
    return sys.path, NamedModules.installed()


def adopt(search: tuple[list[str], list[NamedModules]]) -> None:
    """Import from where the process that gave this `search_path` does."""
    paths, finders = search
    sys.path += [path for path in paths if path not in sys.path]
    for finder in finders:
        finder.install()

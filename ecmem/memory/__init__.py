"""`EpisodicMemory`, which holds a graph of steps and an index of neighbours."""

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

# Pickles name modules. These are the ones that those of format version 1 name, and their homes.
_MOVED = {
    **{name: f"storage.{name}" for name in ("store", "links", "stacks", "priorities", "index")},
    "fields": "spaces.fields",
    "formats": "formats",
    "formats.native": "memory.saving",
}


def _moved(home: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module(f"ecmem.{home}"), name)


for _old, _home in _MOVED.items():
    sys.modules[f"{__name__}.{_old}"] = _stand_in = ModuleType(f"{__name__}.{_old}")
    vars(_stand_in)["__getattr__"] = partial(_moved, _home)

"""The .npz files of cpprb's `save_transitions`."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from ecmem.core.errors import InputError
from ecmem.core.fields import Columns
from ecmem.core.files import as_path, replacing
from ecmem.formats import npz
from ecmem.formats.sealed import interpreting, require_version


class Saved(NamedTuple):
    rows: Columns  # in slot order
    n_step: bool
    oldest: int | None  # cpprb does not say


def write(file: Any, rows: Columns, n_step: bool, oldest: int) -> None:
    if named := isinstance(file, str | os.PathLike):
        path = as_path(file)
        file = path if path.suffix == ".npz" else path.with_name(f"{path.name}.npz")
    contents: dict[str, Any] = {"safe": True, "version": 1, "data": rows, "Nstep": n_step}
    contents |= {"cache": None, "next_of": None, "oldest": oldest}
    with replacing(file) if named else nullcontext(file) as stream:
        np.savez_compressed(stream, **contents)


def read(file: Any) -> Saved:
    named = isinstance(file, str | os.PathLike)
    name = as_path(file) if named else getattr(file, "name", "the file")
    with as_path(file).open("rb") if named else nullcontext(file) as stream, interpreting(name):
        arrays = npz.read(name, stream)
        if not matches(arrays):
            raise InputError("save_transitions did not write it; try ecmem.load_memory")
        return from_arrays(name, arrays)


def matches(arrays: Mapping[str, Any]) -> bool:
    return {"safe", "version", "data"} <= arrays.keys()


def from_arrays(name: Any, arrays: dict[str, Any]) -> Saved:
    require_version(name, int(arrays["version"]), newest=1)
    rows = dict(arrays.pop("data"))
    if not arrays["safe"]:
        # A next value is the following row's, unless the cache holds it, as it does torn stacks.
        paired = [] if arrays["next_of"] is None else map(str, arrays["next_of"])
        rows |= {f"next_{key}": np.roll(rows[key], -1, axis=0) for key in paired}
        for slot, entry in (arrays["cache"] or {}).items():
            for values in entry if isinstance(entry, tuple) else [entry]:
                for key, value in (values or {}).items():
                    rows[key] = np.require(rows[key], requirements="W")
                    rows[key][slot] = value
    oldest = int(arrays["oldest"]) if "oldest" in arrays else None
    return Saved(rows, bool(arrays["Nstep"]), oldest)

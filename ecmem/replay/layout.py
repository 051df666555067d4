"""From cpprb's `env_dict` to fields, and from what `add` is given to rows of them."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.core.errors import InputError, hint, whole_number
from ecmem.core.fields import Columns, Field, as_numbers


def fields_of(env_dict: Mapping[str, Any] | None, default_dtype: Any) -> dict[str, Field]:
    if not isinstance(env_dict, Mapping | None):
        raise InputError(f"env_dict must be as {{'obs': {{'shape': 3}}}}, not {env_dict!r:.60}")
    fields = {}
    for name, entry in (env_dict or {}).items():
        try:
            dtype = np.empty(0, entry.get("dtype", default_dtype or np.float32)).dtype
            lengths = np.atleast_1d(entry.get("shape", 1)).tolist()
        except (AttributeError, TypeError) as error:
            raise InputError(
                f"env_dict[{name!r}] must be a dict of a shape and a dtype ({error})"
            ) from None
        shape = tuple(whole_number(f"the shape of {name!r}", length) for length in lengths)
        fields[name] = Field(name, dtype, shape)
    return fields


def names_in(option: str, names: Any, fields: Mapping[str, Field]) -> list[str]:
    """The one name, or the several, that an option such as `next_of` gives."""
    listed = [] if names is None else [names] if isinstance(names, str) else list(map(str, names))
    for name in listed:
        if name not in fields:
            raise InputError(f"{option} names {name!r}, which env_dict lacks; {hint(name, fields)}")
    return listed


def rows_from(values: Mapping[str, Any], fields: Mapping[str, Field]) -> tuple[Columns, int]:
    """Each field as [N, ...], and N. One row among batches is repeated; other keys are ignored."""
    rows = {}
    for name, field in fields.items():
        if name not in values:
            raise KeyError(name)
        try:
            direct = field.dtype if field.dtype.kind in "OV" else None
            array = np.asarray(values[name], direct).astype(field.dtype, copy=False)
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} cannot be stored as {field.dtype} ({error})") from None
        if array.size % math.prod(field.shape):
            raise InputError(f"{name} has shape {array.shape}, but its rows need {field.shape}")
        rows[name] = array.reshape(-1, *field.shape)
    lengths = {len(array) for array in rows.values()}
    if len(lengths) > 1:
        if len(lengths := lengths - {1}) > 1:
            counts = ", ".join(f"{len(array)} of {name}" for name, array in rows.items())
            raise InputError(f"a batch needs as many rows of each value, and this has {counts}")
        rows = {k: np.broadcast_to(v, (max(lengths), *v.shape[1:])) for k, v in rows.items()}
    return rows, max(lengths, default=0)


def as_indexes(indexes: Any) -> ndarray:
    array = np.atleast_1d(as_numbers("indexes", indexes))
    if array.dtype.kind == "f" and not (np.isfinite(array).all() and (array % 1 == 0).all()):
        raise InputError(f"indexes must be whole numbers, not {indexes!r:.60}")
    return array.view(np.int64) if array.dtype == np.uint64 else array.astype(np.int64, copy=False)

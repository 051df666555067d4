"""Typed fields, which check values on their way into a store."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.errors import InputError

Columns = dict[str, ndarray]


@dataclass(frozen=True)
class Field:
    """One column: the shape and type of a row's value, and the bounds of a discrete one."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    bounds: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, name: str, kind: Any) -> "Field":
        """From a space, or from what `np.dtype` takes, such as `("float32", (3,))`."""
        if isinstance(kind, spaces.Discrete | spaces.MultiDiscrete):
            count = kind.n if isinstance(kind, spaces.Discrete) else kind.nvec
            bounds = kind.start, kind.start + (count - 1)
            return cls(name, np.dtype(kind.dtype), kind.shape or (), bounds)
        if isinstance(kind, spaces.Box | spaces.MultiBinary):
            binary = isinstance(kind, spaces.MultiBinary)
            return cls(name, np.dtype(kind.dtype), kind.shape, (0, 1) if binary else None)
        try:
            dtype = np.dtype(kind)
        except (TypeError, ValueError):
            dtype = np.dtype(object)
        if dtype.base.kind not in "biuf":
            raise InputError(
                f"the column {name!r} needs a numeric dtype, a (dtype, shape) pair or a space "
                f"other than Dict, not {kind!r}"
            )
        return cls(name, dtype.base, dtype.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def check(self, value: Any, rows: int | None = None) -> ndarray:
        """`value` as one row of this field, or as `rows` of them."""
        shape = self.shape if rows is None else (rows, *self.shape)
        array = as_numbers(self.name, value)
        if array.shape != shape:
            lead = shape[: len(shape) - len(self.shape)]
            if self.shape not in ((), (1,)) or array.shape not in (lead, (*lead, 1)):
                raise InputError(f"{self.name} has shape {array.shape}, but needs {shape}")
            array = array.reshape(shape)
        cast = array
        if array.dtype != self.dtype:
            with np.errstate(all="ignore"):
                cast = array.astype(self.dtype)
        if self.dtype.kind == "f":
            self._require(np.isfinite(cast), array, rows, "finite")
        elif cast is not array:
            self._require(cast == array, array, rows, f"of type {self.dtype}")
        if self.bounds:
            low, high = self.bounds
            self._require((low <= cast) & (cast <= high), array, rows, f"from {low} to {high}")
        return cast

    def _require(self, good: ndarray, array: ndarray, rows: int | None, wanted: str) -> None:
        if np.count_nonzero(good) != good.size:
            index = np.unravel_index(np.argmin(good), good.shape)
            row = "" if rows is None else f" in row {index[0]}"
            raise InputError(f"{self.name} holds {array[index]}{row}, but must be {wanted}")


def as_numbers(name: str, value: Any) -> ndarray:
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} has rows of different shapes") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} must be numbers, not {value!r:.60}")
    return array


def tuple_keys(count: int) -> list[str]:
    """A `Tuple`'s parts are held as a `Dict`'s, under the keys that Minari gives them."""
    return [f"_index_{index}" for index in range(count)]


class SpaceFields:
    """The fields that hold a space's values: one, or one for each leaf of a `Dict`."""

    def __init__(self, name: str, space: spaces.Space[Any], shown_as: str | None = None) -> None:
        self._name, self._shown_as = name, shown_as or name
        self._parts: dict[str, SpaceFields] = {}
        self.fields: dict[str, Field] = {}
        if isinstance(space, spaces.Dict):
            for key, subspace in space.items():
                part = SpaceFields(f"{name}/{key}", subspace, f"{self._shown_as}[{key!r}]")
                self._parts[key] = part
                self.fields |= part.fields
        else:
            self.fields[name] = Field.of(self._shown_as, space)

    def flatten(self, value: Any, rows: int | None = None) -> Columns:
        """Checked columns. Several `Dict` values come as a dict of arrays, or as a list."""
        if not self._parts:
            return {self._name: self.fields[self._name].check(value, rows)}
        if rows is not None and self._is_list_of_rows(value):
            each = [self._keyed(row) for row in value]
            value = {key: [row[key] for row in each] for key in self._parts}
        value = self._keyed(value)
        columns: Columns = {}
        for key, part in self._parts.items():
            columns |= part.flatten(value[key], rows)
        return columns

    def batch_of_one(self, value: Any) -> Any:
        """One value, checked, as a batch."""
        return self.nest({name: row[None] for name, row in self.flatten(value).items()})

    def nest(self, columns: Columns) -> Any:
        """The inverse of `flatten`."""
        if not self._parts:
            return columns[self._name]
        return {key: part.nest(columns) for key, part in self._parts.items()}

    def _is_list_of_rows(self, value: Any) -> bool:
        """A tuple of a `Tuple`'s arrays is a batch by parts, as a vector environment gives it."""
        by_parts = self._is_tuple and isinstance(value, tuple) and len(value) == len(self._parts)
        return isinstance(value, list | tuple) and not by_parts

    @property
    def _is_tuple(self) -> bool:
        return list(self._parts) == tuple_keys(len(self._parts))

    def _keyed(self, value: Any) -> Mapping[str, Any]:
        if isinstance(value, tuple | list) and self._is_tuple:
            value = dict(zip(tuple_keys(len(value)), value, strict=True))
        if not isinstance(value, Mapping) or value.keys() != self._parts.keys():
            found = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise InputError(
                f"{self._shown_as} must be a dict with the keys {list(self._parts)}, not {found}"
            )
        return value


def rows_in(value: Any, space: Any) -> int | None:
    """How many of a space's values there are, or None for a single one."""
    if space.shape is None:  # a Dict, whose keys are checked later
        if isinstance(value, tuple | list) and list(space) == tuple_keys(len(value)):
            if isinstance(value[0], tuple) and not isinstance(space[tuple_keys(1)[0]], spaces.Dict):
                return len(value)
            return rows_in(value[0], space[tuple_keys(1)[0]])
        if not isinstance(value, Mapping):
            return len(value) if isinstance(value, list | tuple) else None
        key = next(iter(space.spaces))
        return rows_in(value[key], space[key]) if key in value else None
    array = as_numbers("obs", value)
    return len(array) if array.ndim > len(space.shape) else None

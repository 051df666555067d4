"""Typed fields, which check values on their way into a store."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.core.batches import all_true
from ecmem.core.errors import InputError

Columns = dict[str, ndarray]

_NUMERIC_KINDS = "biuf"  # NumPy's letters for booleans, integers with and without a sign, floats


@dataclass(frozen=True)
class Field:
    """One column: the shape and type of a row's value, and the bounds of a discrete one."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    bounds: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, name: str, kind: Any) -> "Field":
        """The field for a space, or for what `np.dtype` takes, such as `("float32", (3,))`."""
        if isinstance(kind, spaces.Discrete | spaces.MultiDiscrete):
            count = kind.n if isinstance(kind, spaces.Discrete) else kind.nvec
            bounds = (kind.start, kind.start + (count - 1))
            return cls(name, np.dtype(kind.dtype), kind.shape or (), bounds)
        if isinstance(kind, spaces.MultiBinary):
            return cls(name, np.dtype(kind.dtype), kind.shape, bounds=(0, 1))
        if isinstance(kind, spaces.Box):
            return cls(name, np.dtype(kind.dtype), kind.shape)
        try:
            dtype = np.dtype(kind)
        except (TypeError, ValueError):
            dtype = np.dtype(object)
        if dtype.base.kind not in _NUMERIC_KINDS:
            raise InputError(
                f"the column {name!r} needs a numeric dtype, a (dtype, shape) pair or a space "
                f"other than Dict, not {kind!r}"
            )
        return cls(name, dtype.base, dtype.shape)

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape)

    def check(self, value: Any, rows: int | None = None) -> ndarray:
        """`value` as one row [*shape] of this field's dtype, or as a batch [rows, *shape]."""
        array = as_numbers(self.name, value)
        batch_shape = () if rows is None else (rows,)
        if array.shape != batch_shape + self.shape:
            array = self._reshaped(array, batch_shape)
        cast = array
        if array.dtype != self.dtype:
            with np.errstate(all="ignore"):
                cast = array.astype(self.dtype)
        if self.dtype.kind == "f":
            is_finite = np.isfinite(cast)
            if not all_true(is_finite):
                raise self._refusal(is_finite, array, rows, "finite")
        elif cast is not array and not all_true(cast == array):
            raise self._refusal(cast == array, array, rows, f"of type {self.dtype}")
        if self.bounds:
            low, high = self.bounds
            is_within = (low <= cast) & (cast <= high)
            if not all_true(is_within):
                raise self._refusal(is_within, array, rows, f"from {low} to {high}")
        return cast

    def _reshaped(self, array: ndarray, batch_shape: tuple[int, ...]) -> ndarray:
        """A lone number may come with or without an axis of its own. No other shape will do."""
        shape = batch_shape + self.shape
        needs_one_number = self.shape in ((), (1,))
        has_one_number = array.shape in (batch_shape, (*batch_shape, 1))
        if not (needs_one_number and has_one_number):
            raise InputError(f"{self.name} has shape {array.shape}, but needs {shape}")
        return array.reshape(shape)

    def _refusal(self, good: ndarray, array: ndarray, rows: int | None, wanted: str) -> InputError:
        """The error that names the first entry of `array` that is not `good`."""
        index = np.unravel_index(np.argmin(good), good.shape)
        row = "" if rows is None else f" in row {index[0]}"
        return InputError(f"{self.name} holds {array[index]}{row}, but must be {wanted}")


def as_numbers(name: str, value: object) -> ndarray:
    """`value` as a numeric array. `name` is what a message calls it."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} has rows of different shapes") from error
    if array.dtype.kind not in _NUMERIC_KINDS:
        raise InputError(f"{name} must be numbers, not {value!r:.60}")
    return array


def tuple_keys(count: int) -> list[str]:
    """A `Tuple`'s parts are held as a `Dict`'s, under the keys that Minari gives them."""
    return [f"_index_{index}" for index in range(count)]


def with_tuples(value: Any) -> Any:
    """A value or a batch as Gymnasium has it: with a tuple for each dict of `tuple_keys`."""
    if not isinstance(value, dict):
        return value
    parts = {key: with_tuples(part) for key, part in value.items()}
    return tuple(parts.values()) if list(parts) == tuple_keys(len(parts)) else parts


class SpaceFields:
    """The fields that hold a space's values: one, or one for each leaf of a `Dict`."""

    def __init__(self, name: str, space: spaces.Space, shown_as: str | None = None) -> None:
        self._name = name
        self._shown_as = shown_as or name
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
        """One value of the space, or a batch of `rows` values, as a checked array for each field.

        A batch of a `Dict` space is a dict of arrays, or a list of dicts.
        """
        if not self._parts:
            return {self._name: self.fields[self._name].check(value, rows)}
        if rows is not None and self._is_list_of_rows(value):
            dicts = [self._keyed(row) for row in value]
            value = {key: [row[key] for row in dicts] for key in self._parts}
        value = self._keyed(value)
        columns: Columns = {}
        for key, part in self._parts.items():
            columns |= part.flatten(value[key], rows)
        return columns

    def batch_of_one(self, value: Any) -> Any:
        """One value of the space, checked, as a batch [1, ...]."""
        return self.nest({name: row[None] for name, row in self.flatten(value).items()})

    def batch_of(self, values: Sequence[Any]) -> Any:
        """N values of the space, checked, as a batch [N, ...]."""
        rows = [self.flatten(value) for value in values]
        columns = {}
        for name, field in self.fields.items():
            column = np.array([row[name] for row in rows], field.dtype)
            columns[name] = column.reshape(len(rows), *field.shape)
        return self.nest(columns)

    def nest(self, columns: Columns) -> Any:
        """The inverse of `flatten`."""
        if not self._parts:
            return columns[self._name]
        return {key: part.nest(columns) for key, part in self._parts.items()}

    def _is_list_of_rows(self, value: object) -> bool:
        """A tuple of a `Tuple`'s arrays is a batch by parts, as a vector environment gives it."""
        by_parts = self._is_tuple and isinstance(value, tuple) and len(value) == len(self._parts)
        return isinstance(value, list | tuple) and not by_parts

    @property
    def _is_tuple(self) -> bool:
        return list(self._parts) == tuple_keys(len(self._parts))

    def _keyed(self, value: object) -> Mapping[str, Any]:
        """A `Dict`'s or a `Tuple`'s value as a mapping with exactly the space's keys."""
        if isinstance(value, tuple | list) and self._is_tuple:
            value = dict(zip(tuple_keys(len(value)), value, strict=True))
        if not isinstance(value, Mapping) or value.keys() != self._parts.keys():
            found = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise InputError(
                f"{self._shown_as} must be a dict with the keys {list(self._parts)}, not {found}"
            )
        return value


def rows_in(value: Any, space: Any) -> int | None:
    """How many values of `space` the batch `value` holds, or None if it is a single value."""
    if space.shape is not None:
        array = as_numbers("obs", value)
        return len(array) if array.ndim > len(space.shape) else None

    # The space is a Dict. Its first part tells, and its keys are checked later.
    if isinstance(value, Mapping):
        key = next(iter(space.spaces))
        return rows_in(value[key], space[key]) if key in value else None
    if not isinstance(value, tuple | list):
        return None
    keys = tuple_keys(len(value))
    if list(space) != keys:  # it cannot be the parts of a Tuple, so it lists rows
        return len(value)
    first_part = space[keys[0]]
    if isinstance(value[0], tuple) and not isinstance(first_part, spaces.Dict):
        return len(value)  # as many rows as the Tuple has parts
    return rows_in(value[0], first_part)

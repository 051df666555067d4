"""The columns of a space's flat vectors, by name."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces


class Column(NamedTuple):
    """One column of a flat vector.

    Attributes:
        name: of the number or the category that it is of, such as "obs[2]".
        value: of that category, which the column is 1 for. None for a number.
    """

    name: str
    value: int | None = None

    @property
    def label(self) -> str:
        """Its name, with a category's columns told apart, as in "action=2"."""
        return self.name if self.value is None else f"{self.name}={self.value}"


def columns_of(name: str, space: spaces.Space) -> list[Column]:
    """The columns that `flatten` gives a space of that name."""
    if isinstance(space, spaces.Dict):
        return [x for key, part in space.items() for x in columns_of(f"{name}/{key}", part)]
    names = [name]
    if space.shape:
        names = [f"{name}[{index}]" for index in range(math.prod(space.shape))]
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return [Column(each) for each in names]
    counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).tolist()
    starts = np.ravel(space.start).tolist()
    columns = []
    for each, start, count in zip(names, starts, counts, strict=True):
        columns += [Column(each, value) for value in range(start, start + count)]
    return columns

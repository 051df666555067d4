"""How a column writes its numbers, which settles whether a later 1,200 is 1.2 or 1200."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.tables.texts import amount_of


class Numerals(NamedTuple):
    """A column's decimal mark in the first table, and the size of its numbers there.

    Attributes:
        decimal: a point or a comma; None if the cells were numbers and not text, as in a frame.
        lowest: the power of ten at or below its smallest size other than 0.
        highest: the power of ten at or above its greatest size.
    """

    decimal: str | None
    lowest: int
    highest: int

    @classmethod
    def fit(cls, decimal: str | None, values: ndarray) -> "Numerals | None":
        """From a column's values [N], or None if they are all empty or 0."""
        sizes = np.abs(values[np.isfinite(values) & (values != 0)])
        if not len(sizes):
            return None
        lowest = np.floor(np.log10(sizes.min()))
        highest = np.ceil(np.log10(sizes.max()))
        return cls(decimal, int(lowest), int(highest))

    def decimal_in(self, texts: Sequence[str], usual: str | None, in_a_file: bool) -> str | None:
        """The decimal mark of some later texts, or None if it stays in doubt.

        Args:
            texts: numbers such as 1,200, which either mark reads, a thousand times apart.
            usual: the mark of the table that they are in, if it shows one. A frame's is a point.
            in_a_file: whether that table is a file, whose mark is evidence and not only custom.
        """
        if self.decimal is None:
            return self._decimal_by_size(texts, usual, in_a_file)
        other = other_mark(self.decimal)
        has_usual_mark = usual is not None and usual in texts[0]
        if in_a_file and (has_usual_mark or usual == self.decimal):
            return usual
        own_fits = self._fits(texts, self.decimal)
        other_fits = self._fits(texts, other)
        if other_fits and not own_fits:
            return other if usual == other else None
        if usual == other and has_usual_mark and other_fits == own_fits:
            return None  # 1.200 in a frame is as Python writes 1.2, and as the first table did 1200
        return self.decimal

    def _decimal_by_size(
        self, texts: Sequence[str], usual: str | None, in_a_file: bool
    ) -> str | None:
        """As `decimal_in`, after a first table that showed no mark.

        A frame's 1,200 is 1200 only if that is like the first table's numbers, and 1.2 is not.
        """
        if usual is None or in_a_file or usual in texts[0]:
            return usual
        if self._fits(texts, usual) and not self._fits(texts, other_mark(usual)):
            return usual
        return None

    def _fits(self, texts: Sequence[str], decimal: str) -> bool:
        """Whether that mark makes them all of a size like the first table's."""
        amounts = [amount_of(text, decimal) for text in texts]
        powers = np.log10([abs(amount.value) for amount in amounts if amount])
        return bool(((powers >= self.lowest - 1) & (powers <= self.highest + 1)).all())


def other_mark(decimal: str) -> str:
    return ".,".replace(decimal, "")

"""Colour scales that show a column's structure, for figures and for the explorer alike."""

from collections.abc import Sequence
from typing import NamedTuple

import matplotlib as mpl
import numpy as np
from matplotlib.colors import Colormap, ListedColormap
from numpy import ndarray

from ecmem.diagnostics.figures import COLOURS
from ecmem.tables.dates import moments_of

SCALES = ("auto", "linear", "rank")

_MAX_CLASSES = len(COLOURS) - 1


class Shading(NamedTuple):
    """How N values are coloured."""

    shades: ndarray  # [N]: each value's place on the palette, from 0 to 1, or NaN
    palette: Colormap
    ticks: list[tuple[float, str]]  # places on the palette, with their labels
    by_rank: bool = False

    def titled(self, title: str) -> str:
        """The title of a colour bar."""
        return f"{title}, coloured by rank" if self.by_rank else title


def shading(
    values: ndarray, signed: bool = False, scale: str = "auto", of_dates: bool = False
) -> Shading:
    """The colours of `values` [N], on one of `SCALES`. A few whole numbers are taken as classes.

    With `signed`, zero is in the middle, and equal sizes are equally strong. With `of_dates`, the
    values are days since 1970.
    """
    label = _date if of_dates else _label
    values = values.astype(float)
    known = values[np.isfinite(values)]
    distinct = np.unique(known)
    are_few_and_whole = len(distinct) <= _MAX_CLASSES and not np.any(distinct % 1)
    if len(distinct) < 2 or are_few_and_whole:
        return _by_class(values, distinct, [label(value) for value in distinct])

    # The scale is piecewise linear: it takes each of `levels` to the same entry of `places`.
    sizes = np.abs(known) if signed else known
    low = 0 if signed else sizes.min()
    high = sizes.max()
    by_rank = scale == "rank" or (scale == "auto" and _are_crowded(sizes, high - low))
    if by_rank:
        levels, counts = np.unique(np.r_[low, sizes], return_counts=True)
        ranks = np.cumsum(counts) - counts / 2
        places = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    else:
        levels = np.array([low, high])
        places = np.array([0.0, 1.0])
    if signed:
        levels = _mirrored(levels)
        places = (1 + _mirrored(places)) / 2

    tick_places = np.linspace(0, 1, 5).tolist()
    ticks = [(place, label(np.interp(place, places, levels))) for place in tick_places]
    palette = mpl.colormaps["coolwarm" if signed else "viridis"]
    return Shading(np.interp(values, levels, places), palette, ticks, by_rank)


def shading_of_labels(places: ndarray, labels: Sequence[str]) -> Shading:
    """The colours of `places` [N] among the `labels`. Of many, the rarer ones share a colour."""
    classes, counts = np.unique(places[np.isfinite(places)], return_counts=True)
    if len(classes) <= _MAX_CLASSES:
        return _by_class(places, classes, [labels[int(place)] for place in classes])
    commonest = np.sort(classes[np.argsort(-counts, kind="stable")[: _MAX_CLASSES - 1]])
    names = [labels[int(place)] for place in commonest]
    is_rare = np.isfinite(places) & ~np.isin(places, commonest)
    places = np.where(is_rare, len(labels), places)
    return _by_class(places, np.r_[commonest, len(labels)], [*names, "others"])


def _by_class(values: ndarray, classes: ndarray, names: list[str]) -> Shading:
    count = max(len(classes), 1)
    middles = (np.searchsorted(classes, values) + 0.5) / count
    shades = np.where(np.isfinite(values), middles, np.nan)
    ticks = [((index + 0.5) / count, name) for index, name in enumerate(names)]
    return Shading(shades, ListedColormap(COLOURS[:count]), ticks)


def _are_crowded(values: ndarray, span: float) -> bool:
    """Whether two fifths of the values lie within a tenth of the `span`."""
    deciles = np.percentile(values, range(0, 101, 10))
    return bool(np.min(deciles[4:] - deciles[:-4]) < 0.1 * span)


def _mirrored(rising: ndarray) -> ndarray:
    """[0, a, b] as [-b, -a, 0, a, b]."""
    return np.r_[-rising[1:][::-1], rising]


def _date(days: float) -> str:
    return str(moments_of(np.array(days)).astype("M8[D]"))


def _label(value: float) -> str:
    text = f"{value:,.0f}" if 100 <= abs(value) < 1e7 else f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")

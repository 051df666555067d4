"""The look that every figure shares, and saving one. No display is needed."""

import base64
import io
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib as mpl
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from ecmem.core.errors import InputError
from ecmem.core.files import replacing

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
FORMATS = ("png", "pdf", "svg")

_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "0.9",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # many journals refuse Type 3 fonts
    "savefig.dpi": 200,
    "text.parse_math": False,  # a $ in a label is a $
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
}


def format_of(path: Path) -> str:
    """The one of `FORMATS` that a file's name ends in."""
    suffix = path.suffix.lower().lstrip(".")
    if suffix not in FORMATS:
        raise InputError(f"cannot draw {path}; end its name in .png, .pdf or .svg")
    return suffix


def styled() -> AbstractContextManager[None]:
    return mpl.rc_context(_STYLE)


@contextmanager
def new_figure(width: float, height: float) -> Iterator[Figure]:
    """A figure of that size in inches. What is drawn within the block has the shared look."""
    with styled():
        figure = Figure(figsize=(width, height), layout="constrained")
        FigureCanvasAgg(figure)
        yield figure


def save_figure(figure: Figure, destination: Path | BinaryIO) -> None:
    """Write a figure to a file, in the format of its ending, or to a buffer, as SVG."""
    with styled():
        if isinstance(destination, Path):
            suffix = format_of(destination)
            with replacing(destination) as file:
                figure.savefig(file, format=suffix)
        else:
            figure.savefig(destination, format="svg")


def data_url(figure: Figure) -> str:
    """The figure as SVG, in a form that an HTML page can hold."""
    buffer = io.BytesIO()
    save_figure(figure, buffer)
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()

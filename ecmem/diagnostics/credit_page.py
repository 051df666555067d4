"""The page of `ecmem explain`, which is also a part of the report."""

from pathlib import Path

from ecmem.core.errors import InputError
from ecmem.core.files import PathLike, as_path, write_text
from ecmem.diagnostics.explorer import render
from ecmem.diagnostics.figures import data_url
from ecmem.memory.redistribution.explanation import Explanation


def write_explanation(explanation: Explanation, out: PathLike) -> None:
    """Write the page of `ecmem explain`."""
    file = html_path(out)
    write_text(file, render("explanation.html", credit=credit_data(explanation, pictures=4)))


def html_path(out: PathLike) -> Path:
    file = as_path(out)
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write a report to {file}; end its name in .html")
    return file


def credit_data(explanation: Explanation, pictures: int) -> dict[str, object]:
    """What credit.html shows, with pictures of the newest episodes in which something was paid."""
    paid = [number for number, (rewards, _) in enumerate(explanation.episodes) if rewards.any()]
    if len(paid) > 1:
        paid.pop()  # the last may be open
    urls = [data_url(explanation.plot(number)) for number in paid[-pictures:]]
    return {**vars(explanation), "pictures": urls}

"""Opening a table, whatever holds it: a frame, Parquet, Excel, or text that may be compressed."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from ecmem.core.errors import InputError, missing_extra
from ecmem.core.files import NotTextError, decode_text
from ecmem.tables.sheets import Sheet, is_frame, sheet_of_frame
from ecmem.tables.spreadsheets import CsvFile, NoHeaderError

_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_OLD_EXCEL = b"\xd0\xcf\x11\xe0"
_WORKBOOK = "xl/workbook.xml"
_DECOMPRESS = {
    b"\x1f\x8b": gzip.decompress,
    b"BZh9": bz2.decompress,
    b"\xfd7zXZ": lzma.decompress,
}


class TableFile:
    """A table whose header is known, and whose cells are not read yet.

    Args:
        data: a frame of pandas or Polars, or a file, which is told by its content.
        landmarks: regular expressions for names that are expected, by which the header is found.
        frame_name: what messages call a frame.
    """

    def __init__(self, data: object, landmarks: Sequence[str], frame_name: str = "the frame"):
        self.source = frame_name if is_frame(data) else data
        self._contents: Sheet | CsvFile
        if isinstance(data, Path):
            self._contents = _contents(data, landmarks)
        else:
            self._contents = sheet_of_frame(data, frame_name)

    @property
    def header(self) -> list[str]:
        if isinstance(self._contents, CsvFile):
            return self._contents.header.names
        return self._contents.header

    @property
    def delimiter(self) -> str | None:
        """What stands between its cells, with a comma for a workbook. Parquet has none."""
        if isinstance(self._contents, CsvFile):
            return self._contents.header.delimiter
        return None

    def read(self, numbers: Collection[str] = ()) -> Sheet:
        """Its cells. Those of a text file stay text, except in the columns of `numbers`."""
        if isinstance(self._contents, CsvFile):
            return self._contents.read(numbers)
        return self._contents


def is_packed_table(path: Path) -> bool:
    """Whether a file is Parquet, a workbook, or compressed and no archive of arrays."""
    with path.open("rb") as file:
        start = file.read(8)
    if not start.startswith(_ZIP):
        return start.startswith((_PARQUET, _OLD_EXCEL, *_DECOMPRESS))
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        names = _members(archive)
    return _WORKBOOK in names or (len(names) == 1 and not names[0].endswith(".npy"))


def _contents(path: Path, landmarks: Sequence[str]) -> Sheet | CsvFile:
    data = path.read_bytes()
    if data.startswith(_PARQUET):
        return _parquet(path)
    if data.startswith(_OLD_EXCEL):
        raise InputError(f"{path} is an .xls workbook, or has a password; save it as plain .xlsx")
    try:
        if data.startswith(_ZIP):
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                names = _members(archive)
                if _WORKBOOK in names:
                    return _worksheet(path, data, landmarks)
                if len(names) != 1:
                    raise NotTextError(f"{path} is an archive of {len(names)} files, and not one")
                data = archive.read(names[0])
        for start, decompress in _DECOMPRESS.items():
            if data.startswith(start):
                data = decompress(data)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is damaged, or cut short: {error}") from None
    return _with_header(CsvFile(path, decode_text(data, path), landmarks))


def _members(archive: zipfile.ZipFile) -> list[str]:
    return [name for name in archive.namelist() if not re.match(r"__MACOSX/|.*/$", name)]


def _with_header(file: CsvFile) -> CsvFile:
    names = file.header.names
    are_words = all(re.search(r"[^\W\d]|^$", name) for name in names)
    if not file.header.matches and (file.header.delimiter == " " or not are_words):
        raise NoHeaderError(f"{file.source} has no header line")
    return file


def _parquet(path: Path) -> Sheet:
    try:
        from pyarrow import parquet
    except ImportError as error:
        raise missing_extra(f"{path}, which is a Parquet file,", "arrow") from error
    return sheet_of_frame(parquet.read_table(path).to_pandas(integer_object_nulls=True), path)


def _worksheet(path: Path, data: bytes, landmarks: Sequence[str]) -> CsvFile:
    """The one sheet of a workbook whose header has most of the landmarks."""
    import pandas as pd  # slow to load

    book = pd.read_excel(
        io.BytesIO(data), sheet_name=None, header=None, dtype=object, keep_default_na=False
    )
    files = {}
    for name, cells in book.items():
        text = cells.to_csv(header=False, index=False, lineterminator="\n")
        try:
            files[name] = _with_header(CsvFile(path, text, landmarks))
        except NoHeaderError:
            continue  # a sheet of notes
    if not files:
        raise NoHeaderError(f"{path} has no sheet with a header line")
    matches = np.array([file.header.matches for file in files.values()])
    best = [name for name, count in zip(files, matches, strict=True) if count == matches.max()]
    if len(best) > 1 and matches.max():
        raise InputError(
            f"{path} has the same columns in the sheets {', '.join(best)}; save each as a file "
            "of its own, or pass pandas.read_excel(path, sheet_name)"
        )
    return files[best[0]]

"""NumPy's .npz archives, read with their claims checked and their pickles left unrun."""

import math
import zipfile
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from ecmem.core.errors import InputError
from ecmem.formats import safe_pickle
from ecmem.formats.limits import require_believable, require_fitting

_LONGEST_ENDING = 22 + 0xFFFF


def read(name: object, file: IO[bytes]) -> dict[str, Any]:
    """Every array, by name. One that holds a single object gives that object."""
    size, arrays = file.seek(0, 2), {}
    with zipfile.ZipFile(file) as archive:
        _require_whole_directory(file, archive)
        members = [member for member in archive.infolist() if member.filename.endswith(".npy")]
        claimed = sum(member.file_size for member in members)
        require_believable(claimed, size)
        require_fitting(claimed)
        for member in members:
            with archive.open(member) as stream:
                arrays[member.filename.removesuffix(".npy")] = _array(
                    name, stream, member.file_size
                )
    return arrays


def _require_whole_directory(file: IO[bytes], archive: zipfile.ZipFile) -> None:
    """The directory has no checksum, and damage to it could hide an array."""
    file.seek(max(file.seek(0, 2) - _LONGEST_ENDING, 0))
    stated = int.from_bytes(file.read().rpartition(b"PK\x05\x06")[2][6:8], "little")
    if stated != min(len(archive.infolist()), 0xFFFF):
        raise zipfile.BadZipFile(f"it lists {len(archive.infolist())} of its {stated} arrays")
    for member in archive.infolist():
        archive.open(member).close()  # compares its name with the one beside its data


def _array(name: object, stream: IO[bytes], size: int) -> Any:
    old = npy.read_magic(stream) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(stream)
    if dtype.hasobject:
        array = safe_pickle.read(name, stream, size=size)
        stream.read(1)  # reaching the end is what checks the archive's checksum
        return array[()] if isinstance(array, np.ndarray) and not array.ndim else array
    claimed, held = math.prod(shape) * dtype.itemsize, size - stream.tell()
    if claimed != held:
        raise InputError(f"an array claims {claimed:,} bytes, and holds {held:,}")
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)

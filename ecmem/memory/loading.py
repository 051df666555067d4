"""Opening a stored memory, ours or another tool's."""

import warnings
from typing import BinaryIO

from ecmem.core.errors import DataWarning, InputError, whole_number
from ecmem.core.files import PathLike, as_path
from ecmem.formats import sealed
from ecmem.memory import saving
from ecmem.memory.assembly import assemble
from ecmem.memory.episodic import EpisodicMemory

MEMORY_FILE = "episodic_memory.pkl"  # its name in a run folder


def load_memory(
    path: PathLike, *, directory: PathLike | None = None, episode_length: int | None = None
) -> EpisodicMemory:
    """Open a memory file, a run folder, or another tool's data, told by its content.

    No code from the file is run. Whatever had to be assumed is a `DataWarning`, and is kept in
    `metadata["notes"]`. With `directory`, the rows are kept in mapped scratch files there.
    `episode_length` is the most rows of an episode, for a table that does not mark their ends.
    """
    length = None if episode_length is None else whole_number("episode_length", episode_length)
    file = as_path(path)
    if (file / MEMORY_FILE).exists():
        file /= MEMORY_FILE
    if file.is_file():
        with file.open("rb") as stream:
            if sealed.checksum(stream) is not None:
                return read_memory(stream, directory)

    from ecmem.formats import outside  # HDF5 is slow to load

    if (found := outside.dataset_in(file) if file.is_dir() else file) is None:
        raise InputError(
            f"{file} holds no {MEMORY_FILE} and no Minari dataset; "
            "name a memory file or a run folder"
        )
    with outside.opened(found, length) as source:
        memory = assemble(source, directory)
    for note in memory.metadata["notes"]:
        warnings.warn(f"{file}: {note}", DataWarning, stacklevel=2)
    return memory


def read_memory(file: BinaryIO, directory: PathLike | None) -> EpisodicMemory:
    """From a file in ecmem's own format."""
    contents = sealed.read_from(file, sealed.MEMORY_FORMAT)
    with sealed.interpreting(file.name):
        return saving.restore(EpisodicMemory, contents, directory)

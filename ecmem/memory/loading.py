"""Opening a stored memory."""

from ecmem.errors import InputError
from ecmem.files import PathLike, as_path
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.formats import native, sealed

MEMORY_FILE = "episodic_memory.pkl"  # its name in a run folder


def load_memory(path: PathLike, *, directory: PathLike | None = None) -> EpisodicMemory:
    """Open a memory file, or the memory of a run folder. No code from the file is run.

    With `directory`, the rows are then kept in mapped scratch files there.
    """
    file = as_path(path)
    if file.is_dir():
        if not (file / MEMORY_FILE).exists():
            raise InputError(f"{file} holds no {MEMORY_FILE}; name a memory file or a run folder")
        file /= MEMORY_FILE
    contents = sealed.read(file, native.FORMAT, native.VERSION)
    with sealed.interpreting(file):
        return native.restore(EpisodicMemory, contents, directory)

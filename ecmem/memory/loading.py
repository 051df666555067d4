"""Opening a stored memory, ours or another tool's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ecmem.core.errors import DataWarning, InputError, warn, whole_number
from ecmem.core.files import PathLike, as_path
from ecmem.formats import sealed
from ecmem.formats.edges import Told
from ecmem.formats.sealed import MEMORY_FILE
from ecmem.memory import saving
from ecmem.memory.assembly import assemble
from ecmem.memory.copying import in_terms_of
from ecmem.memory.episodic import EpisodicMemory
from ecmem.tables import headers
from ecmem.tables.schema import Schema
from ecmem.tables.sheets import is_frame


def load_memory(
    path: Any,
    *,
    directory: PathLike | None = None,
    episode_length: int | None = None,
    columns: Mapping[str, Any] | str | None = None,
    ends: str | None = None,
    schema: Schema | None = None,
) -> EpisodicMemory:
    """Open a memory file, a run folder, another tool's data, or a log.

    A file is told by its content, and none of its code is run. Whatever had to be assumed is a
    `DataWarning`, and is kept in `metadata["notes"]`.

    Args:
        path: a file or a folder. A log may also be a frame of pandas or Polars, or a list of files
            and frames, which are read as one table. A memory is given back.
        directory: a folder in which to keep the rows as mapped scratch files, and not in RAM.
        episode_length: the most rows of an episode, for a table that does not mark their ends.
        columns: a log's own names for the roles `obs`, `action`, `reward`, `outcome`, `cost`,
            `final_cost`, `episode`, `time`, `next_obs`, `terminated`, `truncated`, `done`,
            `action_prob`, `action_mask` and `categorical`. docs/tables.md explains each.
        ends: "terminated" or "truncated": what an episode's last row means, where no column says.
        schema: that of an earlier log, such as `run.schema`. A log is then read by its columns,
            and gets the same inputs and the same numbers for its actions.
    """
    told = _told(episode_length, ends, columns)
    if isinstance(path, EpisodicMemory):
        return in_terms_of(schema, path)
    if is_frame(path):
        return _with_notes(_from_tables([path], told, schema, directory), "the frame")
    if isinstance(path, list | tuple):
        if not path or not all(map(is_log, path)):
            raise InputError("a list must hold tables; join any memories with join_memories")
        sources = [each if is_frame(each) else as_path(each) for each in path]
        names = ["a frame" if is_frame(each) else str(each) for each in sources]
        return _with_notes(_from_tables(sources, told, schema, directory), ", ".join(names))

    given = as_path(path)
    file = given / MEMORY_FILE if (given / MEMORY_FILE).exists() else given
    if _is_own_file(file):
        with file.open("rb") as stream:
            return in_terms_of(schema, read_memory(stream, directory))
    return _with_notes(_from_another_tool(file, told, schema, directory), file)


def read_memory(file: BinaryIO, directory: PathLike | None) -> EpisodicMemory:
    """From a file in ecmem's own format."""
    contents = sealed.read_from(file, sealed.MEMORY_FORMAT)
    with sealed.interpreting(file.name):
        return saving.restore(EpisodicMemory, contents, directory)


def is_log(data: object) -> bool:
    """Whether it is a frame, or a file that holds a table."""
    from ecmem.memory import outside  # HDF5 is slow to load

    if isinstance(data, EpisodicMemory) or is_frame(data):
        return is_frame(data)
    path = as_path(data)  # type: ignore[arg-type]
    return path.is_file() and not _is_own_file(path) and outside.is_table(path, Told())


def _told(length: object, ends: object, columns: object) -> Told:
    if ends is not None and str(ends).lower() not in ("terminated", "truncated"):
        raise InputError(f"ends must be terminated or truncated, not {ends!r:.60}")
    return Told(
        length=None if length is None else whole_number("episode_length", length),
        ends=None if ends is None else str(ends).lower(),
        columns=headers.stated(columns) if columns else None,
    )


def _is_own_file(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return sealed.checksum(stream) is not None


def _from_tables(
    sources: list[object], told: Told, schema: Schema | None, directory: PathLike | None
) -> EpisodicMemory:
    from ecmem.memory import outside  # HDF5 is slow to load

    return assemble(outside.from_tables(sources, told, schema), directory)


def _from_another_tool(
    path: Path, told: Told, schema: Schema | None, directory: PathLike | None
) -> EpisodicMemory:
    from ecmem.memory import outside  # HDF5 is slow to load

    file = outside.dataset_in(path) if path.is_dir() else path
    if file is None:
        raise InputError(
            f"{path} holds no {MEMORY_FILE} and no Minari dataset; "
            "name a memory file or a run folder"
        )
    with sealed.interpreting(file, foreign=True):
        if outside.is_table(file, told):
            return _from_tables([file], told, schema, directory)
        if schema:
            told = Told(told.length or schema.episode_length, told.ends or schema.ends)
        with outside.opened(file, told) as source:
            return in_terms_of(schema, assemble(source, directory))


def _with_notes(memory: EpisodicMemory, source: object) -> EpisodicMemory:
    for note in memory.metadata["notes"]:
        warn(f"{source}: {note}", DataWarning)
    return memory

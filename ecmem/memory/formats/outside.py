"""Telling another tool's file by its content, and opening it."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from ecmem.errors import InputError
from ecmem.files import PathLike
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.formats import (
    cpprb_files,
    gem,
    hdf5,
    minari,
    native,
    npz,
    safe_pickle,
    sb3,
    sealed,
)
from ecmem.memory.formats.assembly import Source, assemble
from ecmem.memory.formats.tables import ABOUT, from_table

_KINDS = "an ecmem memory, a run folder, or a file of cpprb, Stable-Baselines3, GEM, D4RL or Minari"


def open_file(path: Path, directory: PathLike | None) -> EpisodicMemory:
    with path.open("rb") as file:
        start = file.read(8)
        file.seek(0)
        with sealed.interpreting(path):
            if start.startswith(b"PK"):
                return assemble(_from_archive(path, npz.read(path, file)), directory)
            if h5py.is_hdf5(path):
                with h5py.File(path, "r", locking=False) as store:
                    return assemble(_from_hdf5(path, store), directory)
            if start[:1] not in (b"\x80", b"(", b"}", b"c"):
                fault = "is cut short" if b"\x80".startswith(start) else f"is not {_KINDS}"
                raise InputError(f"{path} {fault}")
            contents = safe_pickle.read(path, file, sb3.STAND_INS)
            if isinstance(contents, dict) and "format_version" in contents:
                sealed.read(path, native.FORMAT, native.VERSION)  # says what became of its seal
            return assemble(_from_pickle(path, contents), directory)


def dataset_in(folder: Path) -> Path | None:
    """The file of a Minari dataset."""
    for data in (folder / "data", folder):
        if (data / minari.DATA).exists():
            return data / minari.DATA
        if (data / minari.METADATA).exists() and any(data.rglob("*.arrow")):
            raise InputError(f"{folder} is in Minari's Arrow form; save it with data_format='hdf5'")
    return None


def _from_archive(path: Path, arrays: dict[str, Any]) -> Source:
    if not cpprb_files.matches(arrays):
        return from_table(arrays, 0 if ABOUT in arrays else None)
    saved = cpprb_files.from_arrays(path, arrays)
    if not saved.n_step:
        return from_table(saved.rows, saved.oldest)
    note = (
        "its rows are n-step sums, and it holds neither n nor gamma; each row stands alone, "
        "and a learner would discount it as one step"
    )
    source = from_table(saved.rows, saved.oldest or 0, [note])
    source.blocks = (b | {"truncated": np.ones(len(b["reward"]), bool)} for b in source.blocks)
    source.metadata["n_step"] = True
    return source


def _from_hdf5(path: Path, file: h5py.File) -> Source:
    if minari.matches(file):
        return minari.from_episodes(file, path.with_name(minari.METADATA))
    about = {ABOUT: file.attrs[ABOUT]} if ABOUT in file.attrs else {}
    return from_table(hdf5.datasets(file, ("metadata",)) | about)


def _from_pickle(path: Path, contents: Any) -> Source:
    if sb3.matches(contents):
        return sb3.from_buffer(contents)
    if gem.matches(contents):
        return gem.from_links(contents)
    if not isinstance(contents, dict):
        raise InputError(f"{path} holds a {type(contents).__name__}, and is not {_KINDS}")
    return from_table(contents, None)

"""Checkpoints: a memory file, and a state file that is named for that memory's checksum.

The state is written first. Replacing the memory file is then the one step that commits both, so
whenever a save is cut off, the memory on disk has its own state beside it.
"""

from pathlib import Path
from typing import Any

from ecmem.errors import InputError
from ecmem.formats import sealed
from ecmem.memory import saving
from ecmem.memory.episodic import EpisodicMemory
from ecmem.training.folder import RunFolder

FORMAT, VERSION = "ecmem checkpoint", 1


def save(folder: RunFolder, memory: EpisodicMemory, state: dict[str, Any]) -> None:
    sealed.write(
        folder.memory,
        saving.contents(memory),
        before_commit=lambda checksum: write(_state_file(folder, checksum), state),
    )
    for outdated in set(_state_files(folder)) - {matching_state(folder)}:
        outdated.unlink()


def matching_state(folder: RunFolder) -> Path | None:
    """The state file that belongs with the memory file."""
    checksum = sealed.checksum(folder.memory) if folder.memory.exists() else None
    return next((p for p in _state_files(folder) if p == _state_file(folder, checksum or "")), None)


def latest_state(folder: RunFolder) -> Path:
    """The state to take a policy from, which does not need the memory."""
    files = sorted(_state_files(folder), key=lambda path: path.stat().st_mtime)
    if not files:
        raise InputError(f"{folder.checkpoint} holds no checkpoint; train the run again")
    return matching_state(folder) or files[-1]


def never_committed(folder: RunFolder) -> bool:
    """Whether the run ended before its first checkpoint, which it makes before its first step."""
    if folder.memory.exists():
        return False
    if folder.progress.exists() and len(folder.progress.read_bytes().splitlines()) > 1:
        return False
    return all(read(path)["agent"]["steps"] == 0 for path in _state_files(folder))


def write(path: Path, state: dict[str, Any]) -> None:
    sealed.write(path, {"format": FORMAT, "format_version": VERSION} | state)


def read(path: Path) -> dict[str, Any]:
    return sealed.read(path, FORMAT, VERSION)


def _state_file(folder: RunFolder, checksum: str) -> Path:
    return folder.checkpoint / f"state-{checksum[:16]}.pkl"


def _state_files(folder: RunFolder) -> list[Path]:
    return list(folder.checkpoint.glob("state-*.pkl"))

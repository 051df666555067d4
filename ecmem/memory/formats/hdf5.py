"""The datasets of an HDF5 file, with what they claim checked."""

from typing import Any

import h5py

from ecmem.errors import InputError
from ecmem.memory.formats.limits import require_believable
from ecmem.memory.formats.safe_pickle import MOST_DEPTH


def datasets(group: h5py.Group, skipped: tuple[str, ...] = ()) -> dict[str, Any]:
    """Nested dicts of datasets, still unread. One that would read another file is refused."""
    seen, claimed = set(), 0

    def walk(group: h5py.Group, depth: int) -> dict[str, Any]:
        nonlocal claimed
        if depth > MOST_DEPTH or group.id in seen:
            raise InputError(f"its groups repeat, or nest deeper than the limit of {MOST_DEPTH}")
        seen.add(group.id)
        found = {}
        for key in (key for key in group if key not in skipped):
            if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                raise InputError(f"{key} is a link, which is not followed")
            if isinstance(item := group[key], h5py.Group):
                found[key] = walk(item, depth + 1)
            elif item.external or item.is_virtual:
                raise InputError(f"{key} lies in another file, which is not opened")
            else:
                found[key], claimed = item, claimed + item.nbytes
        return found

    found = walk(group, 0)
    require_believable(claimed, group.file.id.get_filesize())
    return found

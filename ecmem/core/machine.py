"""What this machine offers."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def usable_ram() -> int:
    """In bytes: the machine's, or a container's limit."""
    room = psutil.virtual_memory().total
    for limit in _LIMITS:
        with suppress(OSError, ValueError):
            room = min(room, int(Path(limit).read_text()))
    return room


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Within the block, those variables are set, unless the user has set them."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)

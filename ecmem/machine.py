"""What this machine offers."""

import os
import sys
from contextlib import suppress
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

"""How much memory there is, so that a job that cannot fit is refused before it begins."""

import contextlib
import os

import numpy as np


def fits_in_memory(size: int) -> bool:
    """Whether the machine has this many bytes."""
    if size <= 2**28:
        return True
    with contextlib.suppress(OSError, ValueError), open("/sys/fs/cgroup/memory.max", "rb") as file:
        if size > int(file.read()):  # a container's share
            return False
    if hasattr(os, "sysconf"):
        return size <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:  # Windows itself refuses what it cannot give
        np.empty(size, np.uint8)
    except (MemoryError, ValueError):
        return False
    return True

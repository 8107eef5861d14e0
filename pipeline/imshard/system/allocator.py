"""Let a process keep the memory that it frees, for the next array."""

import ctypes
import platform
from functools import cache

LARGEST_KEPT, MOST_KEPT = 32 << 20, 128 << 20
_MMAP_THRESHOLD, _TRIM_THRESHOLD = -3, -1


@cache
def keep_freed_memory() -> None:
    """Dask starts its workers so that they hand every array back to the kernel, which must then clear it again."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_MMAP_THRESHOLD, LARGEST_KEPT)
        set_option(_TRIM_THRESHOLD, MOST_KEPT)

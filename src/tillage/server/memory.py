"""Tunes glibc's allocator for a server that handles megabyte buffers on many threads.

Left alone it maps and unmaps each such buffer, at a page fault for every 4 kB, and keeps an arena of
freed memory for each thread.
"""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def tune() -> None:
    if _GLIBC:
        for setting, value in ((_ARENA_MAX, 2), (_MMAP_THRESHOLD, 32 << 20), (_TRIM_THRESHOLD, 64 << 20)):
            _GLIBC.mallopt(setting, value)


def give_back() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)

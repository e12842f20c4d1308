"""Tunes the C allocator of a process that runs for long and has several threads."""

import ctypes

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune_allocator() -> None:
    """Have glibc keep one heap for all threads, and reuse large buffers rather than map them.

    With a heap for each thread, every one of them stays as large as it has ever been.
    """
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 8 << 20)
        mallopt(_TRIM_THRESHOLD, 16 << 20)
        mallopt(_ARENA_MAX, 1)


def release_free_memory() -> None:
    """Give the heap's free pages back to the kernel. Call it when little is being allocated."""
    if malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        malloc_trim(0)

"""The allocator and the collector, set for a process that moves batches."""

import ctypes
import gc
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune() -> None:
    # A batch's rows are tens of thousands of objects, which their counts free. By default each is traversed often.
    gc.set_threshold(200_000, 5, 5)
    # By default glibc hands each batch's buffers back to the kernel, and takes a page fault for every 4 KB of the next.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)


def sweep(second: int) -> None:
    """The threshold counts objects, not bytes, so a few cycles of a user's could otherwise hold many batches."""
    gc.collect(1 if second % 60 else 2)

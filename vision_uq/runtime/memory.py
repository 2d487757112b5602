"""Handing freed memory back to the system."""

import ctypes
import platform
from functools import cache


def release_freed_memory() -> None:
    """For a loop that keeps a few small tensors of each photo.

    glibc puts those between the large tensors that a photo needs for a moment, and then cannot use the gaps again for
    aligned ones. The process would grow by all of each photo's working memory.
    """
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL("libc.so.6") if platform.libc_ver()[0] == "glibc" else None

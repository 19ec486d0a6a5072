"""Settings for glibc's allocator that suit many large, short-lived tensors."""

import ctypes
import mmap
import platform
from functools import cache

# Constants of malloc.h and sys/mman.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MADV_HUGEPAGE = 14
_HUGE_PAGE_HEAP_BYTES = 768 << 20


@cache
def configure_malloc() -> None:
    """Keep freed memory in the heap, so that each step does not page-fault it in again."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    settings = {_M_MMAP_THRESHOLD: 1 << 30, _M_TRIM_THRESHOLD: 1 << 30, _M_ARENA_MAX: 1}
    for parameter, value in settings.items():
        libc.mallopt(parameter, value)
    # The heap retains this range and its huge-page advice. Untouched pages are not resident.
    libc.malloc.restype = ctypes.c_void_p
    if address := libc.malloc(_HUGE_PAGE_HEAP_BYTES):
        page_address = ctypes.c_void_p(address - address % mmap.PAGESIZE)
        libc.madvise(page_address, ctypes.c_size_t(_HUGE_PAGE_HEAP_BYTES), _MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(address))

"""CuPy's Python hook. Its C hook passes no stream."""

import gc
import sys
from ctypes import byref, c_void_p
from typing import Any

from ._library import OUT_OF_MEMORY, check, library, require_gpu, stats

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2


class _Block:
    """Frees on the stream that allocated, which it keeps alive, as CuPy's own pool assumes."""

    def __init__(self, address: int, stream: Any, device: Any) -> None:
        self.address, self.stream, self.device = address, stream, device

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if is_finalizing():
            return
        if self.stream.ptr <= LEGACY_STREAM:
            with self.device:
                check(library.gpualloc_free_async(self.address, self.stream.ptr))
        elif self.stream.ptr == PER_THREAD_STREAM:  # this may be another thread
            check(library.gpualloc_free(c_void_p(self.address)))
        else:
            check(library.gpualloc_free_async(self.address, self.stream.ptr))


def use_in_cupy() -> None:
    """Makes CuPy take its device memory from gpualloc from now on."""
    import cupy

    require_gpu()

    def allocate(size: int) -> Any:
        stream, device, address = cupy.cuda.get_current_stream(), cupy.cuda.Device(), c_void_p()
        status = library.gpualloc_malloc_async(byref(address), size, stream.ptr)
        if status == OUT_OF_MEMORY:
            gc.collect()
            status = library.gpualloc_malloc_async(byref(address), size, stream.ptr)
        if status == OUT_OF_MEMORY:
            held = stats()
            raise cupy.cuda.memory.OutOfMemoryError(size, held.reserved_bytes, held.limit_bytes)
        check(status)
        start = address.value or 0
        memory = cupy.cuda.UnownedMemory(start, size, _Block(start, stream, device), device.id)
        return cupy.cuda.MemoryPointer(memory, 0)

    cupy.cuda.set_allocator(allocate)

"""PyTorch's plug-in interface."""

import ctypes
import functools

from ._library import FOLDER, require_gpu


@functools.cache
def use_in_torch() -> None:
    """Makes PyTorch take its device memory from gpualloc. Call it before the first use of CUDA.

    The first call on a machine compiles a small file against the installed PyTorch, since only C++ built
    for that release can raise its errors.
    """
    import torch
    from torch.utils import cpp_extension

    if torch.cuda.is_initialized():
        raise RuntimeError("call gpualloc.use_in_torch() before PyTorch first uses CUDA")
    require_gpu()
    path = cpp_extension.load(
        "gpualloc_torch_hooks",
        [str(FOLDER / "torch_hooks.cpp")],
        extra_cflags=["-O2"],
        extra_include_paths=[str(FOLDER / "include")],
        with_cuda=True,
        is_python_module=False,
    )
    hooks = ctypes.CDLL(path)
    plugin = torch.cuda.memory.CUDAPluggableAllocator(path, "gpualloc_torch_allocate", "gpualloc_torch_free")
    plugin.allocator().set_record_stream_fn(ctypes.cast(hooks.gpualloc_torch_record, ctypes.c_void_p).value)
    plugin.allocator().set_reset_fn(ctypes.cast(hooks.gpualloc_torch_trim, ctypes.c_void_p).value)
    torch.cuda.memory.change_current_allocator(plugin)

# gpualloc::gpualloc needs nothing else. gpualloc::lua and gpualloc::gpualloc_static need libxxhash's
# development files, and the latter the CUDA toolkit that it was built with.
include(${CMAKE_CURRENT_LIST_DIR}/gpualloc-targets.cmake)

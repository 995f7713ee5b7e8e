add_library(gpualloc_trace STATIC EXCLUDE_FROM_ALL numbering.c replay.c rows.c trace.c)
target_include_directories(gpualloc_trace PUBLIC . ../core/include)

/* Marks the functions that kernels share with the host, where they are tested without a GPU. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __CUDACC__
#define GA_PORTABLE static __forceinline__ __host__ __device__
#define GA_UNROLLED _Pragma("unroll")
#else
#define GA_PORTABLE static inline
#define GA_UNROLLED
#endif

/* The launch geometry that kernels.cu and its caller agree on. */
#pragma once

#include "base/xxh3.h"

enum { GA_KERNEL_THREADS = 256, GA_BLOCKS_AT_ONCE = GA_KERNEL_THREADS / GA_XXH3_PAIRS };

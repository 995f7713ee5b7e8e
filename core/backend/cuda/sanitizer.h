#pragma once

#include <stddef.h>

/* The back end's `declare` and `undeclare`. */
void *ga_nvtx_declare(const void *start, size_t extent, const void *usable, size_t size);
void ga_nvtx_undeclare(void *declaration);

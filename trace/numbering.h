/* Gives each 64-bit key a small number, and reuses the numbers of keys that have gone. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct numbered {
    uint64_t key; /* 0 where vacant */
    uint32_t number;
} numbered;

typedef struct numbering {
    numbered *table; /* open addressing, at most half full */
    size_t mask, count;
    uint32_t *spare; /* numbers below count + spares that are not in use */
    size_t spares;
} numbering;

/* Keys are not 0. Gives false when the host is out of memory. */
bool numbering_add(numbering *all, uint64_t key, uint32_t *number, bool *is_new);

/* Gives false for a key that is not there. */
bool numbering_remove(numbering *all, uint64_t key, uint32_t *number);
void numbering_free(numbering *all);

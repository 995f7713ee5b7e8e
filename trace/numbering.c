#include "numbering.h"

#include <stdlib.h>

static size_t home_of(const numbering *all, uint64_t key) {
    return (size_t)((key ^ key >> 29) * 0x9e3779b97f4a7c15U >> 32) & all->mask;
}

static numbered *place_of(const numbering *all, uint64_t key) {
    size_t at = home_of(all, key);
    while (all->table[at].key && all->table[at].key != key)
        at = (at + 1) & all->mask;
    return &all->table[at];
}

static bool grow(numbering *all) {
    numbering old = *all;
    size_t size = old.table ? 2 * (old.mask + 1) : 256;
    numbered *table = size <= UINT32_MAX ? calloc(size, sizeof *table) : NULL;
    uint32_t *spare = table ? realloc(old.spare, size / 2 * sizeof *spare) : NULL;
    if (!spare) {
        free(table);
        return false;
    }
    *all = (numbering){table, size - 1, old.count, spare, old.spares};
    for (size_t i = 0; old.table && i <= old.mask; i++)
        if (old.table[i].key)
            *place_of(all, old.table[i].key) = old.table[i];
    free(old.table);
    return true;
}

bool numbering_add(numbering *all, uint64_t key, uint32_t *number, bool *is_new) {
    if (2 * all->count >= all->mask && !grow(all))
        return false;
    numbered *place = place_of(all, key);
    if ((*is_new = !place->key)) {
        *place = (numbered){key, all->spares ? all->spare[--all->spares] : (uint32_t)all->count};
        all->count++;
    }
    *number = place->number;
    return true;
}

/* Later keys of the same run move back, so that no search is cut short by the gap. */
bool numbering_remove(numbering *all, uint64_t key, uint32_t *number) {
    numbered *place = all->count ? place_of(all, key) : NULL;
    if (!place || !place->key)
        return false;
    *number = all->spare[all->spares++] = place->number;
    all->count--;
    size_t gap = (size_t)(place - all->table);
    for (size_t at = gap; all->table[at = (at + 1) & all->mask].key;) {
        if (((at - home_of(all, all->table[at].key)) & all->mask) >= ((at - gap) & all->mask)) {
            all->table[gap] = all->table[at];
            gap = at;
        }
    }
    all->table[gap].key = 0;
    return true;
}

void numbering_free(numbering *all) {
    free(all->table);
    free(all->spare);
}

/* What an untrusted state has spent. Only its own thread adds to that; any thread may take from it. */
#include "resources.h"

#include <stdlib.h>

gal_charge gal_open_charge(gal_budget *budget) {
    if (budget)
        budget->references++;
    return (gal_charge){budget, 0};
}

gal_outcome gal_recharge(gal_charge *charge, size_t bytes) {
    gal_budget *budget = charge->budget;
    if (!budget)
        return GAL_OK;
    size_t used = budget->used;
    if (bytes > charge->bytes && (used > budget->limit || bytes - charge->bytes > budget->limit - used))
        return (gal_outcome){GPUALLOC_OUT_OF_MEMORY, "out of memory: that would pass this state's budget"};
    budget->used += bytes - charge->bytes;
    charge->bytes = bytes;
    return GAL_OK;
}

void gal_close_charge(gal_charge *charge) {
    gal_recharge(charge, 0);
    if (charge->budget && !--charge->budget->references)
        free(charge->budget);
    charge->budget = NULL;
}

#include "data/queue.h"

/* Pinned memory goes to the device only where that spares the caller a wait. */
gpualloc_status ga_fill(ga_span dst, ga_pattern pattern, const ga_order *order) {
    if (dst.kind == GPUALLOC_HOST || (dst.kind == GPUALLOC_PINNED && !order)) {
        GA_TRY(ga_catch_up(order, dst.device));
        if (pattern.is_noise)
            gpualloc_noise(dst.start, dst.size, pattern.value, 0);
        else
            memset(dst.start, (int)pattern.value, dst.size);
        return GPUALLOC_OK;
    }
    ga_queue queue;
    GA_TRY(ga_queue_open(&queue, order, dst.device));
    ga_result result = pattern.is_noise
                           ? ga_driver.noise(dst.start, pattern.value, dst.size, queue.stream)
                           : ga_driver.fill(dst.start, (uint8_t)pattern.value, dst.size, queue.stream);
    return ga_queue_close(&queue, ga_checked(result, "fill"));
}

gpualloc_status ga_fill_idle(ga_span dst, uint8_t byte, const ga_order *order) {
    if (dst.kind == GPUALLOC_DEVICE)
        return ga_fill(dst, (ga_pattern){.value = byte}, order);
    memset(dst.start, byte, dst.size);
    return GPUALLOC_OK;
}

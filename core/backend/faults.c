#include "backend/faults.h"

#include "base/noise.h"

ga_tripwire ga_driver_tripwire;

static ga_backend counted;
static ga_result tripped_result;

#define DEFINE_COUNTED(name, parameters, arguments)                                                          \
    static ga_result counted_##name parameters {                                                             \
        return ga_trips(&ga_driver_tripwire) ? tripped_result : counted.name arguments;                      \
    }
GA_DRIVER_CALLS(DEFINE_COUNTED)

void ga_faults_count_calls(ga_backend *backend, ga_result failure) {
    tripped_result = failure;
    if (backend->copy == counted_copy)
        return;
    counted = *backend;
#define INSTALL_COUNTED(name, parameters, arguments) backend->name = counted_##name;
    GA_DRIVER_CALLS(INSTALL_COUNTED)
}

static ga_backend healthy;
static ga_fault injected;

/* Victims are picked by size and not by turn, so a fault stays put while a failing run is shrunk. */
static bool strikes(size_t size) {
    return ga_noise_word(0, size) % 8 == 0;
}

bool ga_fault_loses_free(size_t size) {
    return injected == GA_FAULT_LEAK && strikes(size);
}

static bool strikes_copy(const void *dst, size_t size) {
    gpualloc_kind kind;
    int device;
    return strikes(size) && !healthy.pointer_kind(dst, &kind, &device) && kind == GPUALLOC_DEVICE;
}

static ga_result flipping_copy(void *dst, const void *src, size_t size, gpualloc_stream stream) {
    GA_TRY(healthy.copy(dst, src, size, stream));
    if (!strikes_copy(dst, size))
        return GA_SUCCESS;
    uint64_t bit = ga_noise_word(1, size) % (8 * size);
    uint8_t byte, *victim = (uint8_t *)dst + bit / 8;
    GA_TRY(healthy.copy(&byte, victim, 1, stream));
    GA_TRY(healthy.stream_synchronize(stream));
    byte ^= (uint8_t)(1 << bit % 8);
    GA_TRY(healthy.copy(victim, &byte, 1, stream));
    return healthy.stream_synchronize(stream);
}

static ga_result lossy_copy(void *dst, const void *src, size_t size, gpualloc_stream stream) {
    return strikes_copy(dst, size) ? GA_SUCCESS : healthy.copy(dst, src, size, stream);
}

static ga_result lossy_fill(void *dst, uint8_t byte, size_t size, gpualloc_stream stream) {
    return byte == 0 && strikes(size) ? GA_SUCCESS : healthy.fill(dst, byte, size, stream);
}

/* The page that this thread mapped last, until it has been mapped a second time. */
static _Thread_local struct {
    ga_page page;
    uintptr_t end;
} single;

static ga_result aliasing_map(uintptr_t start, size_t size, ga_page page) {
    bool alias = single.end == start;
    single.end = alias ? 0 : start + size;
    single.page = alias ? single.page : page;
    return healthy.page_map(start, size, single.page);
}

static ga_result forgetting_destroy(ga_page page) {
    if (page == single.page)
        single.end = 0;
    return healthy.page_destroy(page);
}

void ga_faults_inject(ga_backend *backend, ga_fault fault) {
    healthy = *backend;
    injected = fault;
    if (fault == GA_FAULT_BIT_FLIP) {
        backend->copy = flipping_copy;
    } else if (fault == GA_FAULT_LOST_COPY) {
        backend->copy = lossy_copy;
    } else if (fault == GA_FAULT_NOT_ZEROED) {
        backend->fill = lossy_fill;
    } else if (fault == GA_FAULT_OVERLAP) {
        backend->page_map = aliasing_map;
        backend->page_destroy = forgetting_destroy;
    }
}

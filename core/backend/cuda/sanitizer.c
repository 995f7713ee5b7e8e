/* Telling compute-sanitizer about blocks, through NVTX. With no tool attached these calls do nothing. */
#include "backend/cuda/sanitizer.h"

#include <nvtx3/nvToolsExtMem.h>

#include <pthread.h>

static nvtxDomainHandle_t domain;

static void create_domain(void) {
    domain = nvtxDomainCreateA("gpualloc");
}

void *ga_nvtx_declare(const void *start, size_t extent, const void *usable, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    nvtxMemVirtualRangeDesc_t whole = {extent, start}, part = {size, usable};
    nvtxMemHeapDesc_t heap = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                              .structSize = sizeof heap,
                              .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                              .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                              .typeSpecificDescSize = sizeof whole,
                              .typeSpecificDesc = &whole};
    nvtxMemRegionsRegisterBatch_t region = {.extCompatID = NVTX_EXT_COMPATID_MEM,
                                            .structSize = sizeof region,
                                            .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                            .heap = nvtxMemHeapRegister(domain, &heap),
                                            .regionCount = 1,
                                            .regionDescElementSize = sizeof part,
                                            .regionDescElements = &part};
    if (size)
        nvtxMemRegionsRegister(domain, &region);
    return region.heap;
}

void ga_nvtx_undeclare(void *declaration) {
    nvtxMemHeapUnregister(domain, declaration);
}

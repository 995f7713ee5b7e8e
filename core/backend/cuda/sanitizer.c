/* Telling compute-sanitizer about blocks, through NVTX. With no tool attached these calls do nothing. */
#include "backend/cuda/sanitizer.h"

#include <nvtx3/nvToolsExtMem.h>

#include <pthread.h>

#define SIZED(type) .extCompatID = NVTX_EXT_COMPATID_MEM, .structSize = sizeof(type)

static nvtxDomainHandle_t domain;

static void create_domain(void) {
    domain = nvtxDomainCreateA("gpualloc");
}

static void *declare_slab(uintptr_t base, size_t size) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    nvtxMemVirtualRangeDesc_t range = {size, (void *)base};
    return nvtxMemHeapRegister(domain, &(nvtxMemHeapDesc_t){SIZED(nvtxMemHeapDesc_t),
                                                            .usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR,
                                                            .type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS,
                                                            .typeSpecificDescSize = sizeof range,
                                                            .typeSpecificDesc = &range});
}

static void undeclare_slab(void *declaration) {
    nvtxMemHeapUnregister(domain, declaration);
}

static void expose(void *declaration, const void *start, size_t size) {
    nvtxMemVirtualRangeDesc_t range = {size, start};
    nvtxMemRegionsRegister(domain, &(nvtxMemRegionsRegisterBatch_t){
                                       SIZED(nvtxMemRegionsRegisterBatch_t),
                                       .regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS, .heap = declaration,
                                       .regionCount = 1, .regionDescElementSize = sizeof range,
                                       .regionDescElements = &range});
}

static void conceal(const void *start) {
    nvtxMemRegionRef_t region = {.pointer = start};
    nvtxMemRegionsUnregister(
        domain, &(nvtxMemRegionsUnregisterBatch_t){SIZED(nvtxMemRegionsUnregisterBatch_t),
                                                   .refType = NVTX_MEM_REGION_REF_TYPE_POINTER, .refCount = 1,
                                                   .refElementSize = sizeof region, .refElements = &region});
}

const ga_sanitizer ga_nvtx_sanitizer = {declare_slab, undeclare_slab, expose, conceal};

#include <gpualloc.h>

#include <stdio.h>
#include <string.h>

int main(void) {
    char there[] = "there and back", back[sizeof there] = "";
    void *ptr;
    if (gpualloc_alloc(&ptr, &(gpualloc_request){.size = sizeof there, .source = there}) ||
        gpualloc_copy(back, ptr, sizeof back) || gpualloc_free(ptr))
        puts(gpualloc_last_error());
    return strcmp(there, back) != 0;
}

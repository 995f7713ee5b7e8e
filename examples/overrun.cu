// A kernel that writes one byte too many. Run it with GPUALLOC_GUARD=1, alone or under compute-sanitizer.
#include <gpualloc.hpp>

static __global__ void off_by_one(char *pixels, size_t size) {
    for (size_t i = 0; i <= size; i++)
        pixels[i] = 1;
}

int main() try {
    gpualloc::buffer<char> neighbour(1000);
    char *pixels = nullptr;
    gpualloc_request request{};
    request.size = 1000;
    request.tag = "pixels";
    gpualloc::check(gpualloc_alloc(&pixels, request));
    off_by_one<<<1, 1>>>(pixels, request.size);
    printf("the free gave: %s\n", gpualloc_status_name(gpualloc_free(pixels)));
} catch (const std::exception &problem) {
    puts(problem.what());
    return 1;
}

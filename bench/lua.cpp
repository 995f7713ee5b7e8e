// The Lua module, beside the same work from C.
#include "bench.h"

#include <gpualloc_lua.h>
#include <lua.hpp>

namespace {

constexpr int PAIRS = 100000;

void run(lua_State *L, const std::string &code) {
    if (luaL_dostring(L, code.c_str()))
        must(1, lua_tostring(L, -1));
}

double seconds_for_lua(lua_State *L, const std::string &code) {
    run(L, "local gpu, buffer, text, options = gpu, buffer, text, { stream = stream }; function work() " +
               code + " end");
    return seconds_for([&] {
        lua_getglobal(L, "work");
        lua_call(L, 0, 0);
    });
}

void measure_pairs(lua_State *L) {
    cudaStream_t stream = nullptr;
    void *ptr = nullptr;
    cudaMemPool_t pool = nullptr;
    uint64_t never = UINT64_MAX;
    MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    MUST(cudaDeviceGetDefaultMemPool(&pool, 0));
    MUST(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never));
    double from_c = seconds_for([&] {
        for (int i = 0; i < PAIRS; i++)
            MUST(cudaMallocAsync(&ptr, 4096, stream) || cudaFreeAsync(ptr, stream));
    });
    for (std::string options : {"", ", options"}) {
        std::string workload = options.empty() ? "lua pair" : "lua pair on a stream";
        std::string loop =
            "for _ = 1, " + std::to_string(PAIRS) + " do gpu.alloc(4096" + options + "):free() end";
        record(workload, "gpualloc", "ns", seconds_for_lua(L, loop) * 1e9 / PAIRS);
        record(workload, "cudaMallocAsync", "ns", from_c * 1e9 / PAIRS);
    }
}

void measure_strings(lua_State *L, size_t size) {
    run(L, "text = gpu.noise(" + std::to_string(size) + ", 1); buffer = gpu.from(text)");
    lua_getglobal(L, "buffer");
    void *device = gpualloc_lua_checkbuffer(L, -1, nullptr).ptr;
    std::vector<char> landing(size);
    auto read = [&] {
        MUST(gpualloc_copy(landing.data(), device, size));
        lua_pushlstring(L, landing.data(), size);
        lua_pop(L, 1);
    };
    std::string name = size_name(size);
    record("lua read " + name, "gpualloc", "us", seconds_for_lua(L, "buffer:read()") * 1e6);
    record("lua read " + name, "from C", "us", seconds_for(read) * 1e6);
    record("lua write " + name, "gpualloc", "us", seconds_for_lua(L, "buffer:write(text)") * 1e6);
    lua_getglobal(L, "text");
    const char *text = lua_tostring(L, -1);
    record("lua write " + name, "from C", "us",
           seconds_for([&] { MUST(gpualloc_copy(device, text, size)); }) * 1e6);
    lua_settop(L, 0);
}

} // namespace

void measure_lua() {
    lua_State *L = luaL_newstate();
    luaL_openlibs(L);
    luaL_requiref(L, "gpualloc", luaopen_gpualloc, 1);
    run(L, "collectgarbage('generational'); gpu = gpualloc; stream = assert(gpu.stream())");
    measure_pairs(L);
    for (size_t size : {MIB, 16 * MIB, 256 * MIB})
        measure_strings(L, size);
    lua_close(L);
}

/* A host with a Lua state on each of several threads. Each script makes two arrays and passes them to the
 * host's kernel, and the host checks what comes back. */
#include <gpualloc_lua.h>

#include <lauxlib.h>
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>

enum { THREADS = 4, COUNT = 100000, NO_GPU = 77 };

int launch_saxpy(float a, const float *x, float *y, size_t count, gpualloc_stream stream);

static const char script[] = "local gpu, saxpy, count, a = ...\n"
                             "local stream <close> = assert(gpu.stream())\n"
                             "local x <close> = assert(gpu.alloc(4 * count))\n"
                             "local y = assert(gpu.zeros(4 * count, { stream = stream }))\n"
                             "local values = {}\n"
                             "for i = 1, count do values[i] = i end\n"
                             "x:view('f32'):fromtable(values)\n"
                             "saxpy(a, x, y, stream)\n"
                             "saxpy(1, x, y)\n"
                             "return y:read()\n";

/* saxpy(a, x, y [, stream]) adds a * x to y. The checks order the kernel with the script's own calls. */
static int saxpy(lua_State *L) {
    float a = (float)luaL_checknumber(L, 1);
    gpualloc_stream stream = gpualloc_lua_checkstream(L, 4);
    gpualloc_lua_buffer x = gpualloc_lua_checkbuffer(L, 2, stream),
                        y = gpualloc_lua_checkbuffer(L, 3, stream);
    luaL_argcheck(L, x.kind == GPUALLOC_DEVICE && x.device == 0 && (uintptr_t)x.ptr % sizeof a == 0, 2,
                  "not floats on device 0");
    luaL_argcheck(L,
                  y.kind == x.kind && y.device == 0 && (uintptr_t)y.ptr % sizeof a == 0 && y.size == x.size,
                  3, "not like x");
    if (launch_saxpy(a, x.ptr, y.ptr, x.size / sizeof a, stream))
        return luaL_error(L, "the kernel did not start");
    return 0;
}

static int run_script(lua_State *L) {
    lua_Integer a = lua_tointeger(L, 1);
    if (luaL_loadstring(L, script))
        return lua_error(L);
    luaL_requiref(L, "gpualloc", luaopen_gpualloc, 0);
    gpualloc_lua_setbudget(L, 4 << 20);
    lua_pushcfunction(L, saxpy);
    lua_pushinteger(L, COUNT);
    lua_pushinteger(L, a);
    lua_call(L, 4, 1);
    size_t size;
    const float *y = (const float *)luaL_checklstring(L, -1, &size);
    for (lua_Integer i = 0; i < COUNT; i++)
        if (size != COUNT * sizeof *y || y[i] != (float)((a + 1) * (i + 1)))
            return luaL_error(L, "element %I is wrong", i + 1);
    return 0;
}

/* Returns null on success. */
static void *run_state(void *number) {
    lua_State *L = luaL_newstate();
    lua_pushcfunction(L, luaopen_base);
    lua_call(L, 0, 0);
    lua_pushcfunction(L, run_script);
    lua_pushinteger(L, *(int *)number);
    int failed = lua_pcall(L, 1, 0, 0);
    printf("thread %d: %s\n", *(int *)number, failed ? lua_tostring(L, -1) : "the result is right");
    lua_close(L);
    return failed ? number : NULL;
}

int main(void) {
    const char *backend;
    if (gpualloc_configure("backend", "cuda") || gpualloc_backend(&backend)) {
        puts(gpualloc_last_error());
        return NO_GPU;
    }
    pthread_t threads[THREADS];
    int numbers[THREADS], failures = 0;
    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i + 1;
        if (pthread_create(&threads[i], NULL, run_state, &numbers[i]))
            return 1;
    }
    for (int i = 0; i < THREADS; i++) {
        void *failed;
        failures += pthread_join(threads[i], &failed) || failed;
    }
    return failures != 0;
}

/* Fuzzes the Lua module. script.lua makes the calls; this is its host, which starves it of memory, closes it
 * early, and checks that nothing is left. */
#include "api/runtime.h"
#include "backend/sim/sim.h"
#include "input.h"

#include <gpualloc_lua.h>
#include <lauxlib.h>
#include <lualib.h>

#define CHOOSE(count) choose_from(&source, count)
#define MUST(call) INSIST((call) == GPUALLOC_OK, "%s", gpualloc_last_error())

static input source;
static size_t grants_left, refusals_left, operations;
static gpualloc_lua_ref *kept;
static gpualloc_stream host_stream;

__attribute__((destructor)) static void report(void) {
    fprintf(stderr, "lua: %zu operations\n", operations);
}

static void *allocate(void *user, void *block, size_t old_size, size_t size) {
    (void)user;
    if (!size) {
        free(block);
        return NULL;
    }
    bool grows = !block || size > old_size;
    if (grows && grants_left)
        grants_left--;
    else if (grows && refusals_left && refusals_left--)
        return NULL;
    return size < 64 * GA_MIB ? realloc(block, size) : NULL;
}

/* choose(count): from 1 to count, or nil once the input has run out. */
static int choose(lua_State *L) {
    bool more = source.next < source.end;
    lua_pushinteger(L, 1 + (lua_Integer)CHOOSE((size_t)lua_tointeger(L, 1)));
    return more;
}

static int say(lua_State *L) {
    operations++;
    NARRATE(&source, "%s", lua_tostring(L, 1));
    return 0;
}

static int broken(lua_State *L) {
    INSIST(false, "%s", lua_tostring(L, 1));
    return 0;
}

static int starve(lua_State *L) {
    (void)L;
    grants_left = CHOOSE(16);
    refusals_left = 2 + CHOOSE(8);
    return 0;
}

static int use(lua_State *L) {
    gpualloc_lua_buffer buffer = gpualloc_lua_checkbuffer(L, 1, host_stream);
    ga_sim_gate(host_stream, NULL);
    if (buffer.device == 0)
        MUST(gpualloc_fill_async(buffer.ptr, 0, buffer.size, host_stream));
    return 0;
}

static int take(lua_State *L) {
    MUST(gpualloc_free_async(gpualloc_lua_takebuffer(L, 1, host_stream).ptr, host_stream));
    return 0;
}

static int keep(lua_State *L) {
    gpualloc_lua_ref *ref = gpualloc_lua_retain(L, 1);
    gpualloc_lua_release(kept);
    kept = ref;
    return 0;
}

static int push_kept(lua_State *L) {
    gpualloc_lua_pushref(L, lua_touserdata(L, 1));
    return 1;
}

/* Pushing can run finalisers, which can call keep, so the reference is out of their reach meanwhile. */
static int fetch(lua_State *L) {
    gpualloc_lua_ref *ref = kept;
    if (!ref)
        return 0;
    kept = NULL;
    lua_pushcfunction(L, push_kept);
    lua_pushlightuserdata(L, ref);
    lua_pcall(L, 1, 1, 0);
    gpualloc_lua_release(ref);
    return 1;
}

static void delete_own(void *ptr, const gpualloc_stream *busy, void *user) {
    (void)user;
    MUST(busy ? gpualloc_free_deferred(ptr) : gpualloc_free_idle(ptr));
}

static int push_own(lua_State *L) {
    gpualloc_lua_pushbuffer(L, lua_touserdata(L, 1), delete_own, NULL);
    return 1;
}

static int lend(lua_State *L) {
    gpualloc_lua_buffer buffer = {.size = 1 + CHOOSE(999), .kind = (gpualloc_kind)CHOOSE(3)};
    if (gpualloc_alloc(&buffer.ptr,
                       &(gpualloc_request){.size = buffer.size, .kind = buffer.kind, .zero = true}))
        return 0;
    lua_pushcfunction(L, push_own);
    lua_pushlightuserdata(L, &buffer);
    if (lua_pcall(L, 1, 1, 0))
        MUST(gpualloc_free(buffer.ptr));
    return 1;
}

static int stream(lua_State *L) {
    gpualloc_lua_pushstream(L, host_stream, 0);
    return 1;
}

static void play(const luaL_Buffer *compiled) {
    static const luaL_Reg host[] = {{"choose", choose}, {"say", say},     {"broken", broken},
                                    {"starve", starve}, {"use", use},     {"take", take},
                                    {"keep", keep},     {"fetch", fetch}, {"lend", lend},
                                    {"stream", stream}, {NULL, NULL}};
    refusals_left = 0;
    lua_State *L = lua_newstate(allocate, NULL);
    luaL_openlibs(L);
    /* This object is older than the module, so its finaliser runs after the module's own. */
    INSIST(!luaL_dostring(
               L, "LATE = setmetatable({}, { __gc = function(self) if self[1] then self[1]() end end })"),
           "no memory");
    INSIST(!luaL_loadbuffer(L, compiled->b, compiled->n, "script"), "%s", lua_tostring(L, -1));
    luaL_requiref(L, "gpualloc", luaopen_gpualloc, 0);
    luaL_newlib(L, host);
    lua_pushboolean(L, CHOOSE(4) == 3);
    if (lua_toboolean(L, -1))
        gpualloc_lua_setbudget(L, CHOOSE(8 * GA_MIB));
    lua_pushboolean(L, source.narrate);
    NARRATE(&source, "a new state%s", lua_toboolean(L, -2) ? ", with a budget" : "");
    int status = lua_pcall(L, 4, 0, 0);
    INSIST(status == LUA_OK || status == LUA_ERRMEM || refusals_left, "%s", lua_tostring(L, -1));
    refusals_left = 0; /* Lua skips a finaliser that it has no memory to call, and the module's must run */
    lua_close(L);
}

static int append(lua_State *L, const void *bytes, size_t size, void *compiled) {
    if (!((luaL_Buffer *)compiled)->L)
        luaL_buffinit(L, compiled);
    luaL_addlstring(compiled, bytes, size);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static luaL_Buffer compiled;
    if (!compiled.L) {
        lua_State *L = luaL_newstate();
        INSIST(!luaL_loadfile(L, SCRIPT) && !lua_dump(L, append, &compiled, 0), "cannot load %s", SCRIPT);
    }
    source = (input){data, data + size, narration_wanted()};
    MUST(gpualloc_configure("backend", "sim"));
    MUST(gpualloc_configure("threads", "0"));
    MUST(gpualloc_configure("sim_memory", "32MiB"));
    MUST(gpualloc_configure("sim_devices", "2"));
    MUST(gpualloc_stream_create(&host_stream, 0));
    while (source.next < source.end)
        play(&compiled);
    MUST(gpualloc_stream_destroy(host_stream));
    gpualloc_lua_release(kept);
    kept = NULL;
    MUST(ga_shutdown());
    return 0;
}

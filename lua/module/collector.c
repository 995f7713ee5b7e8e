/* Making Lua's collector see memory that is not Lua's.
 *
 * A step is cheap, and in generational mode frees every buffer that died young. Only a full collection frees
 * the rest, at a cost that follows the Lua heap, so the garbage allowed between two of those follows
 * it too. */
#include "binding.h"

#define STEP_EVERY ((size_t)32 << 20)
#define LEAST_ALLOWANCE ((size_t)64 << 20)
enum { ALLOWANCE_PER_HEAP_BYTE = 16 };

static void collect_fully(lua_State *L, gal_state *state) {
    lua_gc(L, LUA_GCCOLLECT);
    state->after_full = state->weight;
}

static void keep_pace(lua_State *L, gal_state *state, size_t weight) {
    if (state->after_full > state->weight)
        state->after_full = state->weight;
    if (state->next_step > state->weight + STEP_EVERY)
        state->next_step = state->weight + STEP_EVERY;
    /* What was there at the last full collection is likely to be live still. */
    if (state->weight + weight <= state->next_step || state->weight == state->after_full ||
        lua_gc(L, LUA_GCISRUNNING) != 1)
        return;
    lua_gc(L, LUA_GCSTEP, 0);
    size_t heap = (size_t)lua_gc(L, LUA_GCCOUNT) << 10;
    size_t allowance = LEAST_ALLOWANCE + state->after_full / 2 + ALLOWANCE_PER_HEAP_BYTE * heap;
    if (state->weight > state->after_full + allowance)
        collect_fully(L, state);
    state->next_step = state->weight + STEP_EVERY;
}

int gal_create(lua_State *L, gal_state *state, size_t weight, gal_attempt attempt, void *job) {
    if (state->closed)
        return gal_push_failure(L, GAL_STATE_CLOSED);
    keep_pace(L, state, weight);
    gal_outcome outcome = attempt(L, job);
    if (outcome.status == GPUALLOC_OUT_OF_MEMORY) {
        lua_gc(L, LUA_GCSTEP, 0);
        outcome = attempt(L, job);
    }
    if (outcome.status == GPUALLOC_OUT_OF_MEMORY) {
        collect_fully(L, state);
        outcome = attempt(L, job);
    }
    return outcome.status ? gal_push_failure(L, outcome) : 1;
}

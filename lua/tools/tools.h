#pragma once

#include <lauxlib.h>

int tools_replay(lua_State *L);

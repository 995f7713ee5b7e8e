#!/usr/bin/env lua5.4
-- LuaRocks installs this under each command's name, in the rock's own bin folder.
local folder, name = arg[0]:match("^(.*)/gpualloc%-(%a+)$")
rawset(arg, "command", "gpualloc-" .. name)
rawset(arg, 0, ("%s/../share/gpualloc/%s.lua"):format(folder, name))
dofile(arg[0])

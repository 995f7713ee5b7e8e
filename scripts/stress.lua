#!/usr/bin/env lua5.4
local here = arg[0]:match("^(.*)/") or "."
dofile(here .. "/lib/launch.lua")(here, "stress.main", 4)

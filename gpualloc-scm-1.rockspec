-- From a checkout: luarocks --lua-version 5.4 make
rockspec_format = "3.0"
package = "gpualloc"
version = "scm-1"
source = { url = "git+file://." }
description = {
  summary = "A CUDA memory allocator, with a stress harness and a trace replayer",
  license = "MIT",
}
dependencies = { "lua ~> 5.4", "argparse", "dkjson" }
build = {
  type = "command",
  -- The rock's "lib" folder is moved into the tree, so the library goes beside the modules.
  build_command = "cmake -S . -B build-rock -DCMAKE_INSTALL_PREFIX='$(PREFIX)' -DLUA_INCLUDE_DIR='$(LUA_INCDIR)'"
    .. " -DCMAKE_INSTALL_LIBDIR=lib -DGPUALLOC_LUA_LIBDIR=lib -DCMAKE_INSTALL_BINDIR=commands"
    .. " && cmake --build build-rock --parallel",
  install_command = "cmake --install build-rock && cd '$(PREFIX)' && rm -r lib/cmake lib/pkgconfig lib/*.a commands"
    .. " && cp -L lib/libgpualloc.so library && rm lib/libgpualloc.so* && mv library lib/libgpualloc.so.0",
  install = {
    bin = { ["gpualloc-stress"] = "packaging/rock_command.lua", ["gpualloc-replay"] = "packaging/rock_command.lua" },
  },
}

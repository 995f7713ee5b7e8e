# Only Lua's headers: the host or the interpreter provides Lua itself.
if(NOT LUA_INCLUDE_DIR)
    pkg_search_module(lua REQUIRED lua5.4 lua-5.4 lua54 lua>=5.4)
    find_path(LUA_INCLUDE_DIR lauxlib.h HINTS ${lua_INCLUDE_DIRS} REQUIRED)
endif()

file(GLOB sources CONFIGURE_DEPENDS module/*.c)
add_library(gpualloc_lua_objects OBJECT ${sources})
target_include_directories(gpualloc_lua_objects SYSTEM PUBLIC ${LUA_INCLUDE_DIR})
target_include_directories(gpualloc_lua_objects PUBLIC ../core/include)
target_link_libraries(gpualloc_lua_objects PRIVATE PkgConfig::xxhash)
target_compile_options(gpualloc_lua_objects PRIVATE -fno-plt)

# For hosts. Both it and the module use the shared library, so that a process has one allocator.
add_library(gpualloc_lua STATIC $<TARGET_OBJECTS:gpualloc_lua_objects>)
add_library(gpualloc::lua ALIAS gpualloc_lua)
set_target_properties(gpualloc_lua PROPERTIES EXPORT_NAME lua)
target_link_libraries(gpualloc_lua PUBLIC gpualloc PRIVATE $<BUILD_INTERFACE:PkgConfig::xxhash> $<INSTALL_INTERFACE:xxhash>)

add_library(gpualloc_module MODULE $<TARGET_OBJECTS:gpualloc_lua_objects>)
set_target_properties(gpualloc_module PROPERTIES OUTPUT_NAME gpualloc PREFIX "")
target_link_libraries(gpualloc_module PRIVATE gpualloc PkgConfig::xxhash)
target_link_options(gpualloc_module PRIVATE LINKER:-z,nodelete)

# What only the stress and replay commands need.
file(GLOB sources CONFIGURE_DEPENDS tools/*.c)
add_library(gpualloc_tools MODULE ${sources})
set_target_properties(gpualloc_tools PROPERTIES PREFIX "")
target_include_directories(gpualloc_tools SYSTEM PRIVATE ${LUA_INCLUDE_DIR})
target_link_libraries(gpualloc_tools PRIVATE gpualloc_trace gpualloc PkgConfig::xxhash Threads::Threads)
target_link_options(gpualloc_tools PRIVATE LINKER:-z,nodelete)

pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

# The contract holds on both back ends. The rest need the simulated device's insides.
set(contract blocks order capture pools data process driver threads)
set(simulated_only failures model)

function(add_suite backend)
    cmake_parse_arguments(suite "" "" "GROUPS;SOURCES" ${ARGN})
    list(TRANSFORM suite_GROUPS REPLACE ".+" "c/test_\\0.c" OUTPUT_VARIABLE files)
    add_executable(test_${backend} c/suite.c ${files} ${suite_SOURCES})
    target_link_libraries(test_${backend} PRIVATE gpualloc_objects PkgConfig::cmocka PkgConfig::xxhash)
    foreach(group ${suite_GROUPS})
        add_test(NAME ${backend}.${group} COMMAND test_${backend} "${group}.*")
        set_tests_properties(${backend}.${group} PROPERTIES LABELS "c;${backend}" SKIP_RETURN_CODE 77)
    endforeach()
endfunction()

add_suite(sim GROUPS ${contract} ${simulated_only} SOURCES c/rig_sim.c ${model_sources})
target_include_directories(test_sim PRIVATE ../fuzz)
if(CMAKE_CUDA_COMPILER)
    add_suite(cuda GROUPS ${contract} SOURCES c/rig_cuda.cu)
    list(TRANSFORM contract PREPEND cuda.)
    set_tests_properties(${contract} PROPERTIES RESOURCE_LOCK gpu)
endif()

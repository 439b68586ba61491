execute_process(COMMAND ${STRATA_ICPX} --version OUTPUT_VARIABLE banner COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCH "20[0-9.]+" CMAKE_SYCL_COMPILER_VERSION "${banner}")
if(CMAKE_SYCL_COMPILER_VERSION VERSION_LESS 2025.3)
  message(FATAL_ERROR "${STRATA_ICPX} is older than oneAPI 2025.3; name a later one in STRATA_ICPX")
endif()
set(CMAKE_SYCL_ARCHITECTURES SPIR-V)

file(REAL_PATH ${STRATA_ICPX} compiler)
cmake_path(GET compiler PARENT_PATH programs)
find_library(SYCL_RUNTIME sycl HINTS ${programs}/../lib REQUIRED)
cmake_path(GET SYCL_RUNTIME PARENT_PATH libraries)

strata_gpu_library(strata_gpu ${CMAKE_CURRENT_LIST_DIR})
target_compile_definitions(strata_gpu PUBLIC STRATA_SEGMENTED_STEPS)
# The runtime is on no search path, so installed programs need its folder too.
target_link_libraries(strata_gpu PRIVATE "-Wl,${SYCL_RUNTIME},-rpath,${libraries}")

set(STRATA_VENDOR_HEADERS ${CMAKE_CURRENT_LIST_DIR})
get_target_property(units strata_gpu SOURCES)
list(FILTER units INCLUDE REGEX "\\.cu$|/sycl/[^/]*\\.cpp$")
foreach(unit ${units})
  strata_detail_sycl_unit(strata_gpu ${unit})
endforeach()

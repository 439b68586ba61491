# strata::selftest is the back ends' conformance suite, which compares one with the CPU's scalar kernels. It serves
# strata/check_backend.hpp and `strata-cli selftest`, and the kernels' tests reuse its cases.
file(GLOB selftest_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
if(NOT TARGET strata_gpu)
  list(FILTER selftest_sources EXCLUDE REGEX "/on_gpu\\.cpp$")
endif()
add_library(strata_selftest STATIC ${selftest_sources})
add_library(strata::selftest ALIAS strata_selftest)
target_link_libraries(strata_selftest PUBLIC strata_cpu strata_model)
if(TARGET strata_gpu)
  target_link_libraries(strata_selftest PUBLIC strata_gpu)
endif()
target_compile_options(strata_selftest PRIVATE -O1)

# strata_selftest compares the build's back ends with the CPU's scalar kernels. The kernels' tests share its cases.
file(GLOB selftest_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.cpp)
if(NOT TARGET strata_gpu)
  list(FILTER selftest_sources EXCLUDE REGEX "/on_gpu\\.cpp$")
endif()
add_library(strata_selftest STATIC ${selftest_sources})
target_link_libraries(strata_selftest PUBLIC strata_cpu $<TARGET_NAME_IF_EXISTS:strata_gpu>)
target_compile_options(strata_selftest PRIVATE -O1)

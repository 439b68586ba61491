include(${CMAKE_CURRENT_LIST_DIR}/kernel_language.cmake)
if(STRATA_BACKEND STREQUAL sycl)
  include(${CMAKE_CURRENT_LIST_DIR}/sycl_compiler.cmake)
endif()

# strata_routing_kernel(TARGET HEADER POLICY) lets TARGET run the routing policy POLICY, a type that HEADER declares, on
# the GPU, by compiling the router's kernel for it. With the CPU back end there is nothing to compile.
macro(strata_routing_kernel target header policy)
  if(NOT STRATA_BACKEND STREQUAL cpu)
    if(NOT WIN32 AND NOT STRATA_BACKEND STREQUAL sycl)
      strata_detail_enable_kernels()
    endif()
    strata_detail_add_router(${target} "${header}" "${policy}")
  endif()
endmacro()

function(strata_detail_add_router target header policy)
  cmake_path(ABSOLUTE_PATH header)
  string(MAKE_C_IDENTIFIER "${target}_${policy}" name)
  set(unit ${CMAKE_CURRENT_BINARY_DIR}/${name}.cu)
  file(CONFIGURE OUTPUT ${unit} @ONLY CONTENT [[
#include "@header@"
#include "gpu/router.cuh"

using own_policy = @policy@;

namespace strata::detail::gpu {
template void route(const stream&, const window&, const routed_layer&, const ::own_policy&);
}
]])
  if(WIN32)
    strata_detail_clang_kernel(${target} ${unit})
    return()
  elseif(STRATA_BACKEND STREQUAL sycl)
    strata_detail_sycl_unit(${target} ${unit})
    return()
  endif()
  target_sources(${target} PRIVATE ${unit})
  set_source_files_properties(${unit} PROPERTIES LANGUAGE ${strata_language}
    COMPILE_OPTIONS "${strata_kernel_flags};${strata_router_flags}" INCLUDE_DIRECTORIES ${STRATA_VENDOR_HEADERS})
  set_target_properties(${target} PROPERTIES ${strata_language}_STANDARD 20 LINKER_LANGUAGE CXX)
endfunction()

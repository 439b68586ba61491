# strata_routing_kernel(TARGET HEADER POLICY) lets TARGET run the routing policy POLICY, a type that HEADER declares, on
# the GPU, by compiling the router's kernel for it. With the CPU back end there is nothing to compile.
#
# It is a macro because a language cannot be enabled inside a function.
macro(strata_routing_kernel target header policy)
  if(NOT STRATA_BACKEND STREQUAL cpu)
    string(TOUPPER ${STRATA_BACKEND} strata_language)
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)
    enable_language(${strata_language})
    # CMake before 3.25.2 does not know nvcc's flag for C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    strata_detail_add_router(${target} "${header}" "${policy}" ${strata_language})
  endif()
endmacro()

function(strata_detail_add_router target header policy language)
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
  set(CUDA_flags -fmad=false --expt-relaxed-constexpr)
  set(HIP_flags --include=hip/hip_runtime.h -fno-strict-aliasing -ffp-contract=off)
  target_sources(${target} PRIVATE ${unit})
  set_source_files_properties(${unit} PROPERTIES
    LANGUAGE ${language} COMPILE_OPTIONS "${${language}_flags}" INCLUDE_DIRECTORIES ${STRATA_VENDOR_HEADERS})
  set_target_properties(${target} PROPERTIES ${language}_STANDARD 20 LINKER_LANGUAGE CXX)
endfunction()

set(strata_nvcc_flags -fmad=false --expt-relaxed-constexpr CACHE INTERNAL "")

# strata_detail_enable_kernels() enables the language of STRATA_BACKEND's kernels, for ours and for a program's own.
# It sets strata_language, strata_kernel_flags, and strata_router_flags, which a unit with a router needs as well.
#
# It is a macro because a language cannot be enabled inside a function.
macro(strata_detail_enable_kernels)
  string(TOUPPER ${STRATA_BACKEND} strata_language)
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(${strata_language})
  set(strata_router_flags "")

  if(STRATA_BACKEND STREQUAL cuda)
    # CMake before 3.25.2 does not know nvcc's flag for C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    set(strata_kernel_flags ${strata_nvcc_flags} -Xcompiler=-ffp-contract=off,-Wall)
  else()
    # nvcc includes its runtime's header unasked, and kernels read one type as another. Clang keeps denormals and
    # rounds division and square roots correctly by default, but it contracts.
    set(strata_kernel_flags --include=hip/prelude.hpp -fno-strict-aliasing -ffp-contract=off)
    # It also warns of every loop that it may not unroll, as it has a shuffle and no fixed count.
    list(APPEND strata_kernel_flags -Wall -Wno-missing-braces -Wno-pass-failed)
    # From release 18 Clang puts a template's concept into its symbol, and GCC before 14, in the caller, does not.
    if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
      set(strata_router_flags -fclang-abi-compat=17)
    endif()
  endif()
endmacro()

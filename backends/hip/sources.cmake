set(CMAKE_HIP_ARCHITECTURES gfx906 gfx1030 gfx1031 gfx1100 gfx1101 gfx1102 gfx1151 gfx1200 gfx1201
    CACHE STRING "HIP targets")
set(CMAKE_HIP_STANDARD 20)
set(CMAKE_HIP_EXTENSIONS OFF)
enable_language(HIP)
set(CMAKE_HIP_FLAGS_RELEASE "-O2 -DNDEBUG")

# Only the kernels go through HIP's compiler. The host's compiles the rest, and links.
find_path(HIP_HEADERS hip/hip_runtime_api.h HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include REQUIRED)
find_library(HIP_RUNTIME amdhip64 HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib REQUIRED)

function(strata_kernel_sources target)
  get_target_property(kernels ${target} SOURCES)
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE HIP)
  # nvcc includes its runtime's header unasked, and kernels read one type as another. Clang keeps denormals and
  # rounds division and square roots correctly by default, but it contracts.
  set(flags --include=hip/hip_runtime.h -fno-strict-aliasing -ffp-contract=off)
  # It also warns of every loop that it may not unroll, as it has a shuffle and no fixed count.
  list(APPEND flags -Wall -Wno-missing-braces -Wno-pass-failed)
  if(STRATA_WERROR)
    list(APPEND flags -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:HIP>:${flags}>")
  target_compile_definitions(${target} PRIVATE
    __HIP_PLATFORM_AMD__ $<$<BOOL:${STRATA_PORTABLE_KERNELS}>:STRATA_PORTABLE_KERNELS>)
  target_include_directories(${target} SYSTEM PRIVATE ${HIP_HEADERS})
endfunction()

strata_gpu_library(strata_gpu ${CMAKE_CURRENT_LIST_DIR} ${PROJECT_SOURCE_DIR}/backends/runtime)
strata_kernel_sources(strata_gpu)
# From release 18 Clang puts a template's concept into its symbol, and GCC 12, which compiles the caller, does not.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 14)
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/backends/gpu/router.cu PROPERTY COMPILE_OPTIONS -fclang-abi-compat=17)
endif()
target_link_libraries(strata_gpu PRIVATE ${HIP_RUNTIME})

list(TRANSFORM CMAKE_HIP_ARCHITECTURES REPLACE ":.*" "" OUTPUT_VARIABLE hip_targets)
list(JOIN hip_targets " " hip_targets)
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/cards.cpp PROPERTY COMPILE_DEFINITIONS "STRATA_HIP_TARGETS=\"${hip_targets}\"")

include(${CMAKE_CURRENT_LIST_DIR}/targets.cmake)
set(CMAKE_HIP_STANDARD 20)
set(CMAKE_HIP_EXTENSIONS OFF)
strata_detail_enable_kernels()
set(CMAKE_HIP_FLAGS_RELEASE "-O2 -DNDEBUG")

# Only the kernels go through HIP's compiler. The host's compiles the rest, and links.
find_path(HIP_HEADERS hip/hip_runtime_api.h HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include REQUIRED)
find_library(HIP_RUNTIME amdhip64 HINTS ${CMAKE_HIP_COMPILER_ROCM_ROOT}/lib REQUIRED)

function(strata_kernel_sources target)
  get_target_property(kernels ${target} SOURCES)
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE HIP)
  set(flags ${strata_kernel_flags})
  if(STRATA_WERROR)
    list(APPEND flags -Werror)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:HIP>:${flags}>")
  target_compile_definitions(${target} PRIVATE
    __HIP_PLATFORM_AMD__ $<$<BOOL:${STRATA_PORTABLE_KERNELS}>:STRATA_PORTABLE_KERNELS>)
  target_include_directories(${target} SYSTEM PRIVATE ${HIP_HEADERS})
endfunction()

strata_gpu_library(strata_gpu ${CMAKE_CURRENT_LIST_DIR} ${PROJECT_SOURCE_DIR}/backends/driver)
strata_kernel_sources(strata_gpu)
set_property(SOURCE ${PROJECT_SOURCE_DIR}/backends/gpu/router.cu PROPERTY COMPILE_OPTIONS ${strata_router_flags})
target_link_libraries(strata_gpu PRIVATE ${HIP_RUNTIME})

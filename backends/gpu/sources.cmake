# The GPU back end: kernels (*.cu) and host code (*.cpp) written once, over one vendor's folder.
option(STRATA_PORTABLE_KERNELS "Use the portable twins of the tensor-core and asynchronous-copy functions" OFF)

# strata_gpu_library(NAME FOLDER) builds it as the library NAME, with the device.hpp and the sources in FOLDER.
function(strata_gpu_library name vendor)
  set(gpu ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${gpu}/*.cu ${gpu}/*.cpp)
  file(GLOB vendor_sources CONFIGURE_DEPENDS ${vendor}/*.cpp)
  add_library(${name} STATIC ${sources} ${vendor_sources})
  target_include_directories(${name} PRIVATE ${vendor})
  target_link_libraries(${name} PUBLIC strata_cpu)
endfunction()

if(STRATA_BACKEND STREQUAL cuda)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    # Machine code for each generation, and PTX of the last for cards to come.
    set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90-real 120 CACHE STRING "CUDA architectures")
  endif()
  set(CMAKE_CUDA_RUNTIME_LIBRARY None)
  enable_language(CUDA)
  # CMake before 3.25.2 does not know nvcc's flag for C++20.
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA_STANDARD 20)
  find_package(CUDAToolkit REQUIRED)

  # strata_cuda_sources(TARGET) sets a target up to compile kernels with nvcc.
  function(strata_cuda_sources target)
    set(flags -fmad=false --expt-relaxed-constexpr -Xcompiler=-ffp-contract=off,-Wall)
    if(STRATA_WERROR)
      list(APPEND flags --Werror=all-warnings)
    endif()
    target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
    target_compile_definitions(${target} PRIVATE $<$<BOOL:${STRATA_PORTABLE_KERNELS}>:STRATA_PORTABLE_KERNELS>)
  endfunction()

  strata_gpu_library(strata_gpu ${PROJECT_SOURCE_DIR}/backends/cuda)
  strata_cuda_sources(strata_gpu)
  target_link_libraries(strata_gpu PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})
endif()

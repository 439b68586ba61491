# The GPU back end: kernels (*.cu) and host code (*.cpp) written once, over one vendor's folder.
option(STRATA_PORTABLE_KERNELS "Use the portable versions of the tensor-core and asynchronous-copy functions" OFF)

# strata_gpu_library(NAME FOLDER...) builds it as the library NAME, with the device.hpp of the first folder and the
# sources in all of them.
function(strata_gpu_library name vendor)
  set(gpu ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${gpu}/*.cu ${gpu}/*.cpp)
  foreach(folder ${vendor} ${ARGN})
    file(GLOB vendor_sources CONFIGURE_DEPENDS ${folder}/*.cpp)
    list(APPEND sources ${vendor_sources})
  endforeach()
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PRIVATE ${vendor})
  target_link_libraries(${name} PUBLIC strata_cpu)
endfunction()

# A vendor's sources.cmake defines the library strata_gpu, and strata_kernel_sources(TARGET), which sets a target up
# to compile its *.cu files.
if(NOT STRATA_BACKEND STREQUAL cpu)
  string(TOUPPER ${STRATA_BACKEND} language)
  if(WIN32)
    include(${PROJECT_SOURCE_DIR}/cmake/windows/gpu.cmake)
  else()
    include(${PROJECT_SOURCE_DIR}/backends/${STRATA_BACKEND}/sources.cmake)
    set(strata_kernel_compiler ${CMAKE_${language}_COMPILER_VERSION})
  endif()

  # For selftest's report.
  string(JOIN " " kernels ${language} compiler ${strata_kernel_compiler} for ${CMAKE_${language}_ARCHITECTURES})
  if(STRATA_PORTABLE_KERNELS)
    string(APPEND kernels ", portable kernels")
  endif()
  set_property(GLOBAL PROPERTY strata_kernels ${kernels})
endif()

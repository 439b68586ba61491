# The doctor's text output, and what it must know about this build. It is a library so that tests can link it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(strata_doctor_app STATIC ${sources})
target_link_libraries(strata_doctor_app PUBLIC strata_doctor strata_common strata_cpu)
target_compile_options(strata_doctor_app PRIVATE -O1)
# CUDA 13 needs NVIDIA's driver 580, and CUDA 12 needs 525.
set(nvidia_driver 525)
get_directory_property(cuda_version DIRECTORY ${PROJECT_SOURCE_DIR}/backends DEFINITION CMAKE_CUDA_COMPILER_VERSION)
if(STRATA_BACKEND STREQUAL cuda AND (WIN32 OR cuda_version VERSION_GREATER_EQUAL 13))
  set(nvidia_driver 580)
endif()
set_property(SOURCE this_pc.cpp PROPERTY COMPILE_DEFINITIONS
  STRATA_BACKEND="${STRATA_BACKEND}" STRATA_NVIDIA_DRIVER=${nvidia_driver})
target_link_libraries(strata-cli PRIVATE strata_doctor_app)

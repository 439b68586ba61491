add_subdirectory(kernels)

add_executable(bench-cpu-kernels cpu_kernels.cpp)
target_link_libraries(bench-cpu-kernels PRIVATE strata_cpu)

# strata-server again, with the caps of narrow_card.cpp, and the program that crowds PCIe beside it.
if(STRATA_BACKEND STREQUAL cuda AND NOT WIN32)
  find_package(CUDAToolkit REQUIRED)
  add_executable(narrow-server narrow_card.cpp ${PROJECT_SOURCE_DIR}/apps/strata-server/main.cpp)
  target_include_directories(narrow-server SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(narrow-server PRIVATE strata_server)
  target_link_options(narrow-server PRIVATE
    LINKER:--wrap=cudaStreamCreateWithFlags,--wrap=cudaGetDeviceProperties,--wrap=cudaHostRegister)

  add_executable(crowd-link crowd_link.cpp)
  target_link_libraries(crowd-link PRIVATE CUDA::cudart_static)
endif()

add_subdirectory(kernels)

add_executable(bench-cpu-kernels cpu_kernels.cpp)
target_link_libraries(bench-cpu-kernels PRIVATE strata_cpu)

add_executable(bench-tower tower.cpp)
target_link_libraries(bench-tower PRIVATE strata::strata)

add_executable(bench-sampling sampling.cpp)
target_link_libraries(bench-sampling PRIVATE strata_runtime)

add_executable(bench-read-picture read_picture.cpp)
target_link_libraries(bench-read-picture PRIVATE strata_picture strata_os)

# Both programs again, with the caps of narrow_card.cpp, which bench-tower and bench-kernels get too, and the program
# that crowds PCIe beside them.
if(STRATA_BACKEND STREQUAL cuda AND NOT WIN32)
  find_package(CUDAToolkit REQUIRED)
  add_executable(narrow-server ${PROJECT_SOURCE_DIR}/apps/strata-server/main.cpp)
  target_link_libraries(narrow-server PRIVATE strata_server)
  add_executable(narrow-cli $<TARGET_OBJECTS:strata-cli>)
  target_link_libraries(narrow-cli PRIVATE $<TARGET_PROPERTY:strata-cli,LINK_LIBRARIES>)
  foreach(program narrow-server narrow-cli bench-tower bench-kernels)
    target_sources(${program} PRIVATE narrow_card.cpp)
    target_include_directories(${program} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
    target_link_options(${program} PRIVATE
      LINKER:--wrap=cudaStreamCreateWithFlags,--wrap=cudaGetDeviceProperties,--wrap=cudaHostRegister)
  endforeach()

  add_executable(crowd-link crowd_link.cpp)
  target_link_libraries(crowd-link PRIVATE CUDA::cudart_static)
endif()

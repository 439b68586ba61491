add_subdirectory(kernels)

add_executable(bench-cpu-kernels cpu_kernels.cpp)
target_link_libraries(bench-cpu-kernels PRIVATE strata_cpu)

# Initial cache for the hip preset where there is no ROCm: Debian's clang, and what scripts/prepare-hip puts in build/.
# It proves that the kernels compile and link. There is no HIP runtime in it, so its programs find no GPU.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
set(rocm ${root}/build/rocm)

# CMake insists on ROCm's hip-lang package, and needs nothing from it.
file(CONFIGURE OUTPUT ${rocm}/lib/cmake/hip-lang/hip-lang-config.cmake CONTENT "")
set(CMAKE_HIP_COMPILER clang++-22 CACHE STRING "")
set(CMAKE_HIP_COMPILER_ROCM_ROOT ${rocm} CACHE PATH "")
set(CMAKE_HIP_FLAGS "--rocm-path=${rocm} --hip-version=7.1.0 -isystem ${rocm}/include" CACHE STRING "")

# Initial cache for the hip preset where there is no ROCm: Debian's clang and HIP headers, and the device libraries
# that scripts/prepare-hip puts in build/. It proves that the kernels compile; that runtime is too old for most cards.
cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH root)
set(rocm ${root}/build/rocm)

# CMake insists on ROCm's hip-lang package, and needs nothing from it.
file(CONFIGURE OUTPUT ${rocm}/lib/cmake/hip-lang/hip-lang-config.cmake CONTENT "")
set(CMAKE_HIP_COMPILER clang++-19 CACHE STRING "")
set(CMAKE_HIP_COMPILER_ROCM_ROOT ${rocm} CACHE PATH "")
set(CMAKE_HIP_FLAGS --rocm-device-lib-path=${rocm}/lib/amdgcn/bitcode CACHE STRING "")

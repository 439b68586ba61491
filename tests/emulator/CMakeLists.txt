# The library strata_gpu_emulated: the GPU back end with its kernels compiled as plain C++.
strata_gpu_library(strata_gpu_emulated ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(strata_gpu_emulated INTERFACE STRATA_GPU_EMULATED)

# A GPU faults on a misaligned access, so the alignment sanitizer does the same here.
get_target_property(kernels strata_gpu_emulated SOURCES)
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas;-fsanitize=alignment;-fno-sanitize-recover=alignment")
target_link_options(strata_gpu_emulated PUBLIC -fsanitize=alignment -T${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld)

add_executable(test-emulator checks/emulator.cpp)
target_include_directories(test-emulator PRIVATE .)
target_link_libraries(test-emulator PRIVATE strata_test_support strata_gpu_emulated)
target_compile_options(test-emulator PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
add_test(NAME emulator COMMAND test-emulator)

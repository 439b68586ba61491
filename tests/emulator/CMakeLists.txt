# The library strata_gpu_emulated: the GPU back end with its kernels compiled as plain C++.
strata_gpu_library(strata_gpu_emulated ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(strata_gpu_emulated INTERFACE STRATA_GPU_EMULATED)

# A GPU faults on a misaligned access, so the alignment sanitizer does the same here.
get_target_property(kernels strata_gpu_emulated SOURCES)
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas;-fsanitize=alignment;-fno-sanitize-recover=alignment")
target_link_options(strata_gpu_emulated PUBLIC -fsanitize=alignment -T${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld)

# The kernels whose code depends on the GPU's matrix instructions are compiled again, as object libraries. A program
# that links these takes only the rest from strata_gpu_emulated.
function(strata_emulate name definition pattern)
  list(FILTER kernels INCLUDE REGEX "/(${pattern})\\.cu$")
  add_library(strata_gpu_emulated_${name} OBJECT EXCLUDE_FROM_ALL ${kernels})
  target_include_directories(strata_gpu_emulated_${name} PRIVATE .)
  target_compile_definitions(strata_gpu_emulated_${name} PRIVATE ${definition})
  target_link_libraries(strata_gpu_emulated_${name} PUBLIC strata_gpu_emulated)
endfunction()

# These differ only in whether there is NVIDIA's MMA.
strata_emulate(without_mma STRATA_PORTABLE_KERNELS
  "decode/[a-z_]+|prefill/(activations|dense_gemm|grouped_experts|integer_gemm|project)")
string(JOIN "|" with_wmma "attention_(listed|select|tiled)" "tower_(attention|gemm)"
  "prefill/(float_gemm|hyper_connection|integer_(grids|k_quants|levels|linear))")
strata_emulate(rdna3 STRATA_WMMA=3 ${with_wmma})
strata_emulate(rdna4 STRATA_WMMA=4 ${with_wmma})
strata_emulate(portable STRATA_PORTABLE_KERNELS ${with_wmma})

add_executable(test-emulator checks/emulator.cpp)
target_include_directories(test-emulator PRIVATE .)
target_link_libraries(test-emulator PRIVATE strata_test_support strata_gpu_emulated)
target_compile_options(test-emulator PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
add_test(NAME emulator COMMAND test-emulator)

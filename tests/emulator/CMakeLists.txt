# The library strata_gpu_emulated: the GPU back end with its kernels compiled as plain C++.
strata_gpu_library(strata_gpu_emulated ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(strata_gpu_emulated INTERFACE STRATA_GPU_EMULATED)

# A GPU faults on a misaligned access, so the alignment sanitizer does the same here.
get_target_property(kernels strata_gpu_emulated SOURCES)
list(FILTER kernels INCLUDE REGEX "\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS
  "-O1;-fno-strict-aliasing;-Wno-unknown-pragmas;-fsanitize=alignment;-fno-sanitize-recover=alignment")
target_link_options(strata_gpu_emulated PUBLIC -fsanitize=alignment -T${CMAKE_CURRENT_SOURCE_DIR}/shared_memory.ld)

# strata_gpu_emulated_KIND is the same for a GPU with AMD's matrix instructions, or with none. Only the kernels that
# differ are compiled again. A program links their objects first, so it takes the rest from strata_gpu_emulated.
list(FILTER kernels INCLUDE REGEX "/(decode|prefill|vision)/|/attention_(listed|select|tiled)|/delta_prefill")
list(FILTER kernels EXCLUDE REGEX "/tower\\.cu$")
function(strata_emulate kind definition)
  set(name strata_gpu_emulated_${kind})
  add_library(${name} OBJECT EXCLUDE_FROM_ALL ${kernels})
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE ${definition})
  target_link_libraries(${name} PUBLIC strata_gpu_emulated)
endfunction()
strata_emulate(rdna3 STRATA_WMMA=3)
strata_emulate(rdna4 STRATA_WMMA=4)
strata_emulate(portable STRATA_PORTABLE_KERNELS)

add_executable(test-emulator checks/emulator.cpp)
target_include_directories(test-emulator PRIVATE .)
target_link_libraries(test-emulator PRIVATE strata_test_support strata_gpu_emulated)
target_compile_options(test-emulator PRIVATE -O1 -fno-strict-aliasing -Wno-unknown-pragmas)
add_test(NAME emulator COMMAND test-emulator)

# The same tests run on the emulator and, in a CUDA build, on the card.
add_library(strata_random_data STATIC kernels/harness/random.cpp)
target_include_directories(strata_random_data PUBLIC .)
target_link_libraries(strata_random_data PUBLIC strata_quant)

function(strata_kernel_suite name backend)
  file(GLOB sources CONFIGURE_DEPENDS kernels/*.cpp)
  add_executable(test-${name} ${sources})
  target_link_libraries(test-${name} PRIVATE strata_test_support strata_random_data strata_gguf ${backend})
  target_compile_options(test-${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-O1>)
  add_test(NAME ${name} COMMAND test-${name})
endfunction()

if(TARGET strata_gpu_emulated)
  strata_kernel_suite(emulated-gpu strata_gpu_emulated)
endif()
if(TARGET strata_gpu)
  strata_kernel_suite(gpu-kernels strata_gpu)
endif()

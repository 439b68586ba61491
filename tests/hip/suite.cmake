# The parts of the HIP folder that are plain C++, on the emulator.
if(TARGET strata_gpu_emulated)
  strata_suite(hip strata_gpu_emulated)
  target_include_directories(test-hip PRIVATE emulator)
  target_compile_options(test-hip PRIVATE -Wno-unknown-pragmas)
endif()

# Whole-engine tests (reference logits and bit-identical results), on the preset's back end.
file(GLOB engine_tests CONFIGURE_DEPENDS engine/*.cpp)
add_library(strata_engine_tests OBJECT ${engine_tests})
target_link_libraries(strata_engine_tests PUBLIC strata_test_support strata_serve strata_cpu)
target_compile_options(strata_engine_tests PRIVATE -O1)

# strata_engine_suite(NAME ENGINES HAS_GPU CASES) runs the tests that match CASES, linked with ENGINES.
function(strata_engine_suite name engines has_gpu cases)
  add_executable(test-${name} engine/linked/has_gpu.cpp)
  target_compile_definitions(test-${name} PRIVATE STRATA_TEST_HAS_GPU=${has_gpu})
  target_compile_options(test-${name} PRIVATE -O1)
  target_link_libraries(test-${name} PRIVATE strata_engine_tests ${engines})
  add_test(NAME ${name} COMMAND test-${name} --test-case=${cases})
endfunction()

if(TARGET strata_gpu)
  strata_engine_suite(gpu-engine strata::strata true *)
else()
  strata_engine_suite(engine strata::strata false *)
endif()

# The emulator is slow, so only a few tokens go through the whole engine there.
if(TARGET strata_gpu_emulated)
  strata_engines(strata_emulated gpu_build.cpp strata_gpu_emulated)
  strata_engine_suite(emulated-engine strata_emulated true smoke*)

  # The same on a driver that behaves as Windows' does. scripts/long/windows-driver runs every test there.
  strata_engine_suite(windows-driver strata_emulated true smoke*,habit*)
  target_sources(test-windows-driver PRIVATE windows_driver/habits.cpp)
endif()

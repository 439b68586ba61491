strata_suite(selftest strata_selftest)
# In a build with no GPU back end, the emulator stands in for one.
if(TARGET strata_gpu_emulated)
  target_sources(test-selftest PRIVATE ${PROJECT_SOURCE_DIR}/backends/selftest/on_gpu.cpp)
  target_link_libraries(test-selftest PRIVATE strata_gpu_emulated)

  # This test compiles a kernel of its own, so it needs the emulator's device.hpp.
  set(own_routing ${CMAKE_CURRENT_LIST_DIR}/emulated/own_routing.cpp)
  target_sources(test-selftest PRIVATE ${own_routing})
  set_source_files_properties(${own_routing} PROPERTIES
    INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/tests/emulator COMPILE_OPTIONS "-fno-strict-aliasing;-Wno-unknown-pragmas")
endif()

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME selftest-command
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/test_command.py $<TARGET_FILE:strata-cli> ${STRATA_BACKEND})

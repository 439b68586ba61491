strata_suite(selftest strata_selftest)
# In a build with no card, the emulator plays one.
if(TARGET strata_gpu_emulated AND NOT TARGET strata_gpu)
  target_sources(test-selftest PRIVATE ${PROJECT_SOURCE_DIR}/backends/selftest/on_gpu.cpp)
  target_link_libraries(test-selftest PRIVATE strata_gpu_emulated)
endif()

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME selftest-command
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/test_command.py $<TARGET_FILE:strata-cli> ${STRATA_BACKEND})

if(WIN32)
  strata_suite(windows strata_hub)
  add_executable(echo-child windows/echo/main.cpp)
  add_dependencies(test-windows echo-child)

  find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
  add_test(NAME windows-programs COMMAND ${Python3_EXECUTABLE} ${CMAKE_CURRENT_LIST_DIR}/test_programs.py
    ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${CMAKE_CROSSCOMPILING_EMULATOR})
endif()

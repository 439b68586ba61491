find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
add_test(NAME cli COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/test_cli.py $<TARGET_FILE:strata-cli>)
add_test(NAME cli-routing COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/test_routing.py $<TARGET_FILE:strata-cli>)
if(NOT WIN32)
  foreach(subject pictures stored terminal)
    add_test(NAME cli-${subject}
      COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/test_${subject}.py $<TARGET_FILE:strata-cli>)
  endforeach()
endif()

strata_suite(doctor strata_doctor_app)

find_package(Python3 3.11 REQUIRED COMPONENTS Interpreter)
if(NOT WIN32)
  add_test(NAME doctor-command
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/test_command.py $<TARGET_FILE:strata-cli>)
  add_test(NAME first-run
           COMMAND Python3::Interpreter ${CMAKE_CURRENT_LIST_DIR}/test_first_run.py $<TARGET_FILE:strata-cli>)
endif()

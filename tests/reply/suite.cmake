strata_suite(reply strata_text)

add_executable(grammar-walker reply/walker/main.cpp)
target_link_libraries(grammar-walker PRIVATE strata_text)
target_compile_options(grammar-walker PRIVATE -O0)

# jsonschema is the oracle. scripts/install-dependencies --tests puts it in .venv.
find_program(STRATA_TEST_PYTHON python3 HINTS ${PROJECT_SOURCE_DIR}/.venv/bin REQUIRED NO_CACHE)
add_test(NAME schemas
  COMMAND ${STRATA_TEST_PYTHON} ${CMAKE_CURRENT_LIST_DIR}/test_schemas.py $<TARGET_FILE:grammar-walker>)
set_tests_properties(schemas PROPERTIES SKIP_RETURN_CODE 77)

add_test(NAME patterns
  COMMAND ${STRATA_TEST_PYTHON} ${CMAKE_CURRENT_LIST_DIR}/test_patterns.py $<TARGET_FILE:grammar-walker>)

add_test(NAME lark
  COMMAND ${STRATA_TEST_PYTHON} ${CMAKE_CURRENT_LIST_DIR}/test_lark.py $<TARGET_FILE:grammar-walker>)
set_tests_properties(lark PROPERTIES SKIP_RETURN_CODE 77)

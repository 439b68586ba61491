# The APIs over real HTTP, through the official SDKs. One process runs them all, since the SDKs load slowly.
set(api_python ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/server ${PROJECT_SOURCE_DIR}/.venv/bin/python)
add_test(NAME api COMMAND ${api_python} ${CMAKE_CURRENT_LIST_DIR}/run.py $<TARGET_FILE:scripted-server>)
add_test(NAME api-real COMMAND ${api_python} ${CMAKE_CURRENT_LIST_DIR}/real_model.py $<TARGET_FILE:scripted-server>)
set_tests_properties(api-real PROPERTIES LABELS real)

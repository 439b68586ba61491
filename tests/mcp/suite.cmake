if(NOT WIN32)
  add_test(NAME mcp
           COMMAND ${PROJECT_SOURCE_DIR}/.venv/bin/python ${CMAKE_CURRENT_LIST_DIR}/test_mcp.py $<TARGET_FILE:scripted-server>)
endif()

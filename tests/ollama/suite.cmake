# Ollama's API over real HTTP, through the official Python package.
add_test(NAME ollama
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/server ${PROJECT_SOURCE_DIR}/.venv/bin/python
          ${CMAKE_CURRENT_LIST_DIR}/test_ollama.py $<TARGET_FILE:scripted-server>)

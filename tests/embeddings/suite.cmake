# The embedding and rerank routes over real HTTP, against transformers' results for two tiny models.
add_test(NAME embeddings
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/server ${PROJECT_SOURCE_DIR}/.venv/bin/python
          ${CMAKE_CURRENT_LIST_DIR}/test_embeddings.py $<TARGET_FILE:scripted-server>)

strata_suite(text strata_text)

# Qwen's vocabulary is kept compressed, among the data that is not ours to ship.
set(qwen_archive ${STRATA_EXTRA_TEST_DATA}/data/text/qwen-vocab.gguf.xz)
set(qwen_vocabulary ${CMAKE_CURRENT_BINARY_DIR}/qwen-vocab.gguf)
if(STRATA_EXTRA_TEST_DATA AND EXISTS ${qwen_archive})
  add_custom_command(OUTPUT ${qwen_vocabulary} DEPENDS ${qwen_archive} VERBATIM
    COMMAND xz --decompress --stdout ${qwen_archive} > ${qwen_vocabulary})
  target_sources(test-text PRIVATE ${qwen_vocabulary})
endif()
set_source_files_properties(text/tokenizer.cpp PROPERTIES
  COMPILE_DEFINITIONS "STRATA_QWEN_VOCABULARY=\"${qwen_vocabulary}\"")

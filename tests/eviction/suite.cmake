strata_suite(eviction strata::strata strata_runtime)
target_sources(test-eviction PRIVATE engine/harness.cpp)

# The examples are not built by default, so the suite asks for this one.
add_dependencies(test-eviction own_eviction)
add_test(NAME eviction-example COMMAND own_eviction ${CMAKE_CURRENT_SOURCE_DIR}/data/models/qwen3moe.gguf 12
  "The sky is blue because air scatters light." ${CMAKE_CURRENT_BINARY_DIR}/eviction-example.trace)
set(misses "[1-9][0-9]*")
set_tests_properties(eviction-example PROPERTIES PASS_REGULAR_EXPRESSION
  "replay: own ${misses}, built-in ${misses}, LRU ${misses}, Belady ${misses}.*engine: own ${misses}.*are identical")

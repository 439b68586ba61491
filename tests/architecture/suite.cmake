# Architectures that are registered from outside the library, and the example that adds one.
strata_suite(architecture strata::strata)

add_executable(test-own-architecture ${PROJECT_SOURCE_DIR}/examples/own_architecture.cpp)
target_link_libraries(test-own-architecture PRIVATE strata::strata)

block()
  set(phi3 ${CMAKE_CURRENT_SOURCE_DIR}/data/models/phi3)
  add_test(NAME architecture-example COMMAND test-own-architecture ${phi3}.gguf ${phi3}.tokens ${phi3}.logits.f32)

  # The example's check can fail: the golden logits do not fit the same tokens in reverse order.
  file(STRINGS ${phi3}.tokens tokens)
  string(REPLACE "," ";" tokens ${tokens})
  list(REVERSE tokens)
  list(JOIN tokens "," tokens)
  set(reversed ${CMAKE_CURRENT_BINARY_DIR}/phi3-reversed.tokens)
  file(WRITE ${reversed} ${tokens})
  add_test(NAME architecture-example-mismatch COMMAND test-own-architecture ${phi3}.gguf ${reversed} ${phi3}.logits.f32)
  set_tests_properties(architecture-example-mismatch PROPERTIES PASS_REGULAR_EXPRESSION "It does not match")
endblock()

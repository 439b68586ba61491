// The vision tower's kernels against the CPU's.

#include "kernels/harness.hpp"
#include "selftest/tower_cases.hpp"

namespace strata::test {
namespace {

void check_tower(const detail::tower_shape& shape, int rows, int columns) {
  INFO(shape.heads, " heads of ", shape.head_size(), ", ", rows, " x ", columns, " patches");
  const auto [expected, actual] = on_both([&](auto& bench) {
    tower_case first(bench, shape, rows, columns), second(bench, shape, rows, columns);
    return std::array{first.output(), first.block(), second.input()};
  });
  // The GPU rounds the inputs of every matmul to bfloat16.
  for (std::size_t index = 0; index < expected.size(); ++index) {
    CAPTURE(index);
    CHECK(relative_error(expected[index], actual[index]) < 5e-2);
  }
}

TEST_CASE("the tower takes the smallest picture, and heads of other sizes") {
  check_tower(tower_shape_of(1, 72, 8), 2, 2);
  check_tower(tower_shape_of(1, 80, 40), 2, 6);
}

TEST_CASE("the tower takes a picture of several tiles, the last of them partial") {
  check_tower(tower_shape_of(3, 8, 136), 14, 12);
}

TEST_CASE("the tower's kernels agree with the CPU's at the real size" * doctest::skip(!real_gpu)) {
  check_tower(tower_shape_of(16, 72, 4304), 30, 38);
}

}  // namespace
}  // namespace strata::test

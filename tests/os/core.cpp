// The limits and the overflow-safe arithmetic of core/, which every parser relies on.

#include <doctest/doctest.h>

#include "strata/core/json_bounds.hpp"
#include "strata/core/sizes.hpp"

using namespace strata::detail;

TEST_CASE("JSON bounds name the limit that a text exceeds, and ignore punctuation in strings") {
  constexpr json_bounds bounds{.depth = 2, .values = 4, .members = 2};
  CHECK(bounds.first_exceeded(R"({"a":[1,2],"b":3})") == json_limit::none);
  CHECK(bounds.first_exceeded("[[[1]]]") == json_limit::depth);
  CHECK(bounds.first_exceeded("[1,2,3,4,5]") == json_limit::values);
  CHECK(bounds.first_exceeded(R"({"a":1,"b":2,"c":3})") == json_limit::members);
  CHECK(bounds.admit(R"(["\"[[[,,,,:::"])"));
  CHECK_FALSE(bounds.admit(R"(["\\",[[1]]])"));
}

TEST_CASE("saturating arithmetic is exact until it would overflow") {
  constexpr std::uint64_t two_to_32 = std::uint64_t{1} << 32;
  CHECK(saturating_product(two_to_32, two_to_32 - 1) == 0xFFFF'FFFF'0000'0000);
  CHECK(saturating_product(two_to_32, two_to_32) == UINT64_MAX);
  CHECK(saturating_product(UINT64_MAX, 0) == 0);
  CHECK(saturating_sum(UINT64_MAX - 2, 1) == UINT64_MAX - 1);
  CHECK(saturating_sum(UINT64_MAX - 2, 3) == UINT64_MAX);
}

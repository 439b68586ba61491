#include "selftest/differences.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

namespace strata::detail::selftest {

std::string first_difference(const std::vector<float>& expected, const std::vector<float>& actual) {
  if (expected.size() != actual.size())
    return fmt::format("{} values, not {}", actual.size(), expected.size());
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(actual[i]) ||
        std::bit_cast<std::uint32_t>(expected[i]) != std::bit_cast<std::uint32_t>(actual[i])) {
      return fmt::format("value {} of {} is {}, not {}", i, expected.size(), actual[i], expected[i]);
    }
  }
  return no_difference;
}

double relative_error(const std::vector<float>& expected, const std::vector<float>& actual) {
  constexpr double infinite = std::numeric_limits<double>::infinity();
  if (expected.size() != actual.size()) return infinite;
  double greatest = 0;
  double squares = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    const double wanted = expected[i];
    const double difference = std::abs(actual[i] - wanted);
    if (std::isnan(difference)) return infinite;
    greatest = std::max(greatest, difference);
    squares += wanted * wanted;
  }
  return greatest == 0 ? 0 : greatest / std::sqrt(squares / static_cast<double>(expected.size()));
}

}  // namespace strata::detail::selftest

#include "kernels/harness.hpp"

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <limits>

namespace strata::test {

detail::cpu::backend& the_cpu() {
  static detail::cpu::backend backend({.threads = real_gpu ? 0 : 1});
  return backend;
}

detail::gpu::backend& the_gpu() {
  static detail::gpu::backend backend({.threads = 1});
  return backend;
}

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

}  // namespace strata::test

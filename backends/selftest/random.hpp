#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "strata/quant/format.hpp"

namespace strata::detail::selftest {

/// A matrix as a GGUF stores it.
struct host_matrix {
  weight_format format{};
  int rows = 0;
  int columns = 0;
  std::vector<std::byte> bytes;
};

/// Seeded data that is the same on every platform.
class random_source {
 public:
  /// The root mean square of random weights, within a factor of two.
  static constexpr float weight_size = 1.0F / 32;

  explicit random_source(std::uint64_t seed) : state_(seed) {}

  std::uint32_t bits();
  int below(int bound) { return static_cast<int>(bits() % static_cast<std::uint32_t>(bound)); }

  /// Uniformly distributed within `reach` of `centre`.
  float number(float reach = 1, float centre = 0);
  std::vector<float> floats(std::size_t count, float reach = 1, float centre = 0);

  /// `count` weights in any format, with every code and sub-scale random.
  std::vector<std::byte> weights(weight_format format, std::size_t count);
  host_matrix matrix(weight_format format, int rows, int columns) {
    return {format, rows, columns, weights(format, static_cast<std::size_t>(rows) * columns)};
  }

 private:
  std::uint64_t state_;
};

}  // namespace strata::detail::selftest

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace strata::detail {

/// The expert that a pick names, whether or not routing skipped it.
constexpr int expert_of(std::int32_t pick) { return pick < 0 ? ~pick : pick; }

/// Guesses how soon each of a layer's experts will be wanted, from how often it was over the last few tokens
/// (the phrase), the last dozens (the topic) and the last hundreds (the language).
class expert_heat {
 public:
  explicit expert_heat(int experts);

  /// `picks` holds whole rows of `per_row`, oldest first.
  void observe(std::span<const std::int32_t> picks, int per_row);

  float operator[](int expert) const {
    const std::array<float, 4>& parts = heat_[expert];
    return parts[0] + parts[1] + parts[2];
  }

 private:
  std::vector<std::array<float, 4>> heat_;  ///< Three memories, padded to one SIMD register.
};

}  // namespace strata::detail

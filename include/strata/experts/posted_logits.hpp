#pragma once

#include <span>

#include "strata/backend/expert_operations.hpp"

namespace strata::detail {

/// What each bank's router last sent to the host: its own logits, and its forecasts.
struct posted_logits {
  /// The floats that one bank needs.
  static std::size_t room_for(const expert_shape& shape) {
    return std::size_t{1 + max_forecasts} * logits_stride(shape, max_decode_rows);
  }

  float* start;
  expert_shape shape;
  int trunk_banks;
  int forecasts;  ///< How many of `forecast_distances` are made.

  float* of(int bank) const { return start + bank * room_for(shape); }

  std::span<const float> own(int bank, int rows) const { return set(bank, rows, 0); }
  /// Empty if the bank does not make it.
  std::span<const float> forecast(int bank, int rows, int index) const {
    const bool made = index < forecasts && bank + forecast_distances[index] < trunk_banks;
    return made ? set(bank, rows, 1 + index) : std::span<const float>{};
  }

 private:
  std::span<const float> set(int bank, int rows, std::ptrdiff_t index) const {
    return {of(bank) + index * logits_stride(shape, rows), static_cast<std::size_t>(rows) * shape.count};
  }
};

}  // namespace strata::detail

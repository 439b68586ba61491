#pragma once

#include <algorithm>
#include <vector>

#include "strata/backend/expert_operations.hpp"

namespace strata::detail {

/// Estimates how long the GPU spends on dense work between one layer's experts and the next layer's router,
/// which is the time available for prefetching. It grows with the tokens in the decode step, and differs by
/// layer: attention, for one, slows down in a long context.
class layer_clock {
 public:
  explicit layer_clock(std::size_t moe_layers) : layer_offset_(moe_layers) {}

  double mean_seconds(int rows) const { return mean_seconds_[rows - 1]; }
  /// The seconds of dense work before this layer's router in a step of `rows` tokens, capped at 1.75 times
  /// the mean. A layer that takes longer is probably reading KV pages that are offloaded to RAM, so PCIe is
  /// not free during the extra time.
  double seconds_before(int moe_layer, int rows) const {
    return std::min(uncapped_seconds(moe_layer, rows), 1.75 * mean_seconds(rows));
  }

  void observe(int moe_layer, int rows, double seconds) {
    const double expected = uncapped_seconds(moe_layer, rows);
    // Capped, so that one stall does not skew the averages.
    const double sample = std::clamp(seconds, 0.0, 1.5 * expected + 2e-5);
    mean_seconds_[rows - 1] += 0.02 * (sample - mean_seconds(rows));
    layer_offset_[moe_layer] += 0.1 * (sample - expected);
  }

 private:
  double uncapped_seconds(int moe_layer, int rows) const {
    return std::max(0.0, mean_seconds(rows) + layer_offset_[moe_layer]);
  }

  std::vector<double> mean_seconds_ = std::vector<double>(max_decode_rows, 7e-5);
  std::vector<double> layer_offset_;
};

}  // namespace strata::detail

#pragma once

#include <algorithm>
#include <vector>

#include "strata/backend/expert_operations.hpp"

namespace strata::detail {

/// Learns how long the device works between one layer's experts and the next layer's router. That grows with
/// the window's rows, and differs by layer: attention, for one, slows down in a long conversation.
class layer_clock {
 public:
  explicit layer_clock(std::size_t moe_layers) : extra_(moe_layers) {}

  double usual(int rows) const { return usual_[rows - 1]; }
  /// A layer that takes far longer than the others is using the link itself, for keys and values in RAM.
  double before(int moe_layer, int rows) const {
    return std::min(whole(moe_layer, rows), 1.75 * usual(rows));
  }

  void observe(int moe_layer, int rows, double seconds) {
    const double expected = whole(moe_layer, rows);
    const double sample = std::clamp(seconds, 0.0, 1.5 * expected + 2e-5);  // A stall is not a trend.
    usual_[rows - 1] += 0.02 * (sample - usual(rows));
    extra_[moe_layer] += 0.1 * (sample - expected);
  }

 private:
  double whole(int moe_layer, int rows) const { return std::max(0.0, usual(rows) + extra_[moe_layer]); }

  std::vector<double> usual_ = std::vector<double>(max_decode_rows, 7e-5);
  std::vector<double> extra_;
};

}  // namespace strata::detail

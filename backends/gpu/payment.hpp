#pragma once

// Paying a residual's update. Whichever kernel does it, the bits are the same.

#include "device.hpp"
#include "gpu/kernels.hpp"

namespace strata::detail::gpu {

STRATA_DEVICE float4 paid(const float4& x, float weight, const float4& owed) {
  return {x.x + weight * owed.x, x.y + weight * owed.y, x.z + weight * owed.z, x.w + weight * owed.w};
}

/// Four columns of one row in every stream, for a kernel that makes the update's values.
class owing_columns {
 public:
  /// Starts to load them.
  STRATA_DEVICE owing_columns(const payment& to, int row, int width, int column)
      : to_(to), width_(width), first_(to.residual + (row * to.streams * width + column)) {
#pragma unroll
    for (int s = 0; s < payment::most_streams; ++s) {
      if (s >= to.streams) continue;
      old_[s] = *reinterpret_cast<const float4*>(first_ + s * width);
      weights_[s] = to.weights ? to.weights[row * to.streams + s] : 1.0F;
    }
  }

  STRATA_DEVICE void pay(const float4& owed) const {
#pragma unroll
    for (int s = 0; s < payment::most_streams; ++s) {
      if (s < to_.streams)
        *reinterpret_cast<float4*>(first_ + s * width_) = paid(old_[s], to_.scale * weights_[s], owed);
    }
  }

 private:
  const payment& to_;
  int width_;
  float* first_;
  float4 old_[payment::most_streams]{};
  float weights_[payment::most_streams]{};
};

}  // namespace strata::detail::gpu

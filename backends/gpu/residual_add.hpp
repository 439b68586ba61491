#pragma once

// Adding the pending update to the residual. Every kernel that does so uses this code, so that the bits are
// the same whether or not the addition is fused.

#include "device.hpp"
#include "gpu/kernels.hpp"

namespace strata::detail::gpu {

STRATA_DEVICE float4 added(const float4& x, float weight, const float4& pending) {
  return {x.x + weight * pending.x, x.y + weight * pending.y, x.z + weight * pending.z,
          x.w + weight * pending.w};
}

/// Four columns of one token's residual, in every stream, for a kernel that computes the update and adds it
/// at once.
class residual_columns {
 public:
  /// Issues the loads early, so that they overlap with computing the update.
  STRATA_DEVICE residual_columns(const fused_add& to, int row, int width, int column)
      : to_(to), width_(width), first_(to.residual + (row * to.streams * width + column)) {
#pragma unroll
    for (int s = 0; s < fused_add::most_streams; ++s) {
      if (s >= to.streams) continue;
      old_[s] = *reinterpret_cast<const float4*>(first_ + s * width);
      weights_[s] = to.weights ? to.weights[row * to.streams + s] : 1.0F;
    }
  }

  STRATA_DEVICE void add_pending(const float4& pending) const {
#pragma unroll
    for (int s = 0; s < fused_add::most_streams; ++s) {
      if (s < to_.streams)
        *reinterpret_cast<float4*>(first_ + s * width_) = added(old_[s], to_.scale * weights_[s], pending);
    }
  }

 private:
  const fused_add& to_;
  int width_;
  float* first_;
  float4 old_[fused_add::most_streams]{};
  float weights_[fused_add::most_streams]{};
};

}  // namespace strata::detail::gpu

#pragma once

// The hyper-connection mixer in a decode window.

#include "device.hpp"
#include "gpu/kernels.hpp"

namespace strata::detail::gpu::decode {

/// Whether `mix_fused` takes the operation: its matrices are all BF16 or all F16, and of modest size.
bool can_fuse(const window& rows, const mix_op& op);
void mix_fused(const stream& on, const window& rows, const mix_op& op);
std::size_t mix_fused_workspace(const stream_shape& shape, int rows);

/// What the update's values are multiplied by on their way into one stream of one row.
STRATA_DEVICE float update_weight(const mix_op& op, int row, int stream_index) {
  return op.update.weights ? op.update.scale * op.update.weights[row * op.shape.count + stream_index]
                           : op.update.scale;
}

}  // namespace strata::detail::gpu::decode

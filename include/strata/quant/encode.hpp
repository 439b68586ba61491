#pragma once

#include <cstddef>
#include <span>

#include "strata/quant/format.hpp"

namespace strata::detail {

/// Quantises `weights` to F32, F16, Q8_0 or Q4_0, rounding as ggml's reference quantisers do. The weights
/// must be finite and fill whole blocks, and `out` must have `bytes_of(format, weights.size())` bytes.
void encode_weights(weight_format format, std::span<const float> weights, std::span<std::byte> out);

}  // namespace strata::detail

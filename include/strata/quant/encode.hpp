#pragma once

#include <cstddef>
#include <span>

#include "strata/quant/format.hpp"

namespace strata::detail {

/// Stores finite `weights`, which fill whole blocks, as F32, F16, Q8_0 or Q4_0, with the rounding of ggml's
/// reference quantisers. `out` has `bytes_of(format, weights.size())` bytes.
void encode_weights(weight_format format, std::span<const float> weights, std::span<std::byte> out);

}  // namespace strata::detail

#pragma once

#include <cstddef>

#include "strata/quant/format.hpp"

namespace strata::detail {

/// Dequantises `count` weights, a multiple of the format's block size, to the same floats as ggml does.
/// `from` needs no alignment.
void decode_row(weight_format format, const std::byte* from, int count, float* out);

}  // namespace strata::detail

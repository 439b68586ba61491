#pragma once

#include <cstddef>

#include "strata/quant/format.hpp"

namespace strata::detail {

/// Decodes `count` weights, which fill whole blocks, to the values that ggml gives them. `from` needs no
/// alignment.
void decode_row(weight_format format, const std::byte* from, int count, float* out);

}  // namespace strata::detail

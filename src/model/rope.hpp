#pragma once

#include "reader.hpp"

namespace strata::detail {

/// Settles the context length and rope's frequencies, stretched by YaRN if the file or the context asks.
/// `wanted_context` is 0 for the default.
void read_rope(const model_reader& file, int wanted_context);

}  // namespace strata::detail

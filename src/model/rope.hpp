#pragma once

#include "reader.hpp"

namespace strata::detail {

/// Sets the model's context length and RoPE frequencies. It applies the linear or YaRN scaling that the file
/// specifies; if the file has none, it applies YaRN when the context exceeds the trained length.
/// `wanted_context` is 0 for the least default, which the memory plan may lengthen: see `lengthen_context`.
void read_rope(const model_reader& file, int wanted_context);

}  // namespace strata::detail

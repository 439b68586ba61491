#pragma once

#include "reader.hpp"

namespace strata::detail {

/// Throws if the file has a tensor that the model does not use, or an unread key that could change the
/// model's arithmetic; the message names it. Without this check such a model would load and generate
/// nonsense. Call it after `file` has read every layer. The tensors of a draft layer or a vision encoder may
/// go unused.
void refuse_unused(const model_reader& file);

}  // namespace strata::detail

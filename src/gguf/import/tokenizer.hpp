#pragma once

#include "config.hpp"

namespace strata::detail {

/// Adds every `tokenizer.` key, from the checkpoint in `folder`. Only byte-level BPE is accepted.
void describe_tokenizer(const std::filesystem::path& folder, const checkpoint_config& config,
                        gguf_outline& outline);

}  // namespace strata::detail

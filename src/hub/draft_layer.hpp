#pragma once

// The GGUFs of Qwen3.8-Flash-Next omit the draft (MTP) layer that speculative decoding uses. This fetches it
// from the separate file in which it is published.

#include "strata/core/progress.hpp"
#include "strata/hub/settings.hpp"

namespace strata::detail {

/// Whether `model` has the shape that the published layer was trained for. False if it cannot be read.
bool is_flash_next(const std::filesystem::path& model);

/// Returns the draft layer's file from the cache without contacting the hub, or else downloads it. Throws if
/// that fails.
std::filesystem::path published_draft_layer(const hub_settings& settings, const progress_callback& progress);

}  // namespace strata::detail

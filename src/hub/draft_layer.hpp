#pragma once

// Flash-Next's GGUFs come without their draft layer, which is published as a file of its own.

#include "strata/core/progress.hpp"
#include "strata/hub/settings.hpp"

namespace strata::detail {

/// Whether `model` has the shape that the published layer was trained for. False if it cannot be read.
bool is_flash_next(const std::filesystem::path& model);

/// From the cache without asking the hub, or else downloaded. Throws if that fails.
std::filesystem::path published_draft_layer(const hub_settings& settings, const progress_callback& progress);

}  // namespace strata::detail

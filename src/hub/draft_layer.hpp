#pragma once

// Draft (MTP) layers for speculative decoding that are in files of their own. The GGUFs of Qwen3.8-Flash-Next
// omit theirs, so it is fetched from the separate file in which it is published.

#include <span>

#include "strata/hub/resolve.hpp"

namespace strata::detail {

/// Returns the first of `candidates` that `model` can draft with, or simply the first if the model itself
/// cannot be read. `warn` is told why each earlier one is unusable, unless it is clearly another model's.
/// Here and below, the model's header is read only if `described` is null.
std::optional<std::filesystem::path> first_usable_draft_layer(
    const std::filesystem::path& model, const model_description* described,
    std::span<const std::filesystem::path> candidates, const std::function<void(std::string_view)>& warn);

/// Whether `model` has the shape that the published layer was trained for. False if it cannot be read.
bool is_flash_next(const std::filesystem::path& model, const model_description* described);

/// Returns the draft layer's file from the cache without contacting the hub, or else downloads it. Throws if
/// that fails.
std::filesystem::path published_draft_layer(const hub_settings& settings, const progress_callback& progress,
                                            fetch what);

}  // namespace strata::detail

#pragma once

// Draft (MTP) layers for speculative decoding that are in files of their own. The GGUFs of Qwen3.8-Flash-Next
// omit theirs, so it is fetched from the separate file in which it is published.

#include <span>

#include "repository.hpp"
#include "strata/hub/resolve.hpp"

namespace strata::detail {

/// Returns the first of `candidates` that the model can draft with, or simply the first if the model itself
/// cannot be read. `warn` is told why each earlier one is unusable, unless it is clearly another model's.
std::optional<std::filesystem::path> first_usable_draft_layer(
    const draft_search& search, std::span<const std::filesystem::path> candidates, const log_callback& warn);

/// Downloads the repository's first draft layer whose header fits the model, or with `fetch::headers` only
/// that header.
std::optional<std::filesystem::path> download_draft_layer(const draft_search& search,
                                                          const repository& remote,
                                                          const progress_callback& progress,
                                                          const log_callback& warn, fetch what);

/// Says why Strata passes over a draft layer that it found by itself.
std::string why_not_drafting(const std::filesystem::path& found, const error& problem);

/// Whether the model has the shape that the published layer was trained for. False if it cannot be read.
bool is_flash_next(const draft_search& search);

/// Returns the draft layer's file from the cache without contacting the hub, or else downloads it. Throws if
/// that fails.
std::filesystem::path published_draft_layer(const hub_settings& settings, const progress_callback& progress,
                                            fetch what);

}  // namespace strata::detail

#pragma once

// From what a user calls a model to a file on this machine.

#include <filesystem>
#include <optional>
#include <string_view>

#include "strata/core/progress.hpp"
#include "strata/hub/settings.hpp"

namespace strata::detail {

/// A path that `model_file::open` takes, after any download and conversion. `spec` is a GGUF file, a folder
/// of GGUFs or of a safetensors checkpoint (FOLDER or FOLDER:QUANT), or hf:OWNER/REPO[:QUANT]. A model that
/// is whole in the cache is used without asking the hub.
std::filesystem::path resolve_model(std::string_view spec, const progress_callback& progress,
                                    const hub_settings& settings = hub_settings::from_environment());

/// The same, but asks the hub for the latest revision, and uses the cache alone only if there is no answer.
std::filesystem::path pull_model(std::string_view spec, const progress_callback& progress,
                                 const hub_settings& settings = hub_settings::from_environment());

/// An mtp-*.gguf beside `model` (a file or a folder), or in a folder MTP that is beside it or one level up.
/// Failing those, for Flash-Next, the published one: from the cache, or else downloaded. `warn` hears one
/// line if that fails. The caller checks that the layer fits the model.
std::optional<std::filesystem::path> find_draft_layer(
    const std::filesystem::path& model, const progress_callback& progress = {},
    const std::function<void(std::string_view)>& warn = {},
    const hub_settings& settings = hub_settings::from_environment());

}  // namespace strata::detail

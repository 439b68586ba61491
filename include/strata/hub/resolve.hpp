#pragma once

// Resolves a model name that a user typed to a local GGUF file, downloading it from Hugging Face if needed.

#include <filesystem>
#include <optional>
#include <string_view>

#include "strata/core/log.hpp"
#include "strata/core/progress.hpp"
#include "strata/hub/settings.hpp"

namespace strata::detail {

struct model_description;

/// What to download of a GGUF that is not in the cache.
enum class fetch {
  anything,  ///< The whole file, whatever it holds.
  runnable,  ///< The whole file, unless its header shows that Strata cannot run it, which is an error.
  headers,   ///< Only a copy of its header, which is enough to describe the model but not to load it.
};

/// Returns a path for `model_file::open`, after any download and conversion. `spec` is a GGUF file, a folder
/// of GGUFs or a safetensors checkpoint (FOLDER or FOLDER:QUANT), or hf:OWNER/REPO[:QUANT]. A model that is
/// complete in the cache is used without contacting the hub; `asked_hub`, if given, is set to
/// whether that was necessary.
std::filesystem::path resolve_model(std::string_view spec, const progress_callback& progress,
                                    const hub_settings& settings = hub_settings::from_environment(),
                                    fetch what = fetch::anything, bool* asked_hub = nullptr);

/// Like `resolve_model`, but checks the hub for the latest revision. It falls back to the cache only if the
/// hub does not answer. With `fetch::runnable` it also refuses a local model that Strata cannot run.
std::filesystem::path pull_model(std::string_view spec, const progress_callback& progress,
                                 const hub_settings& settings = hub_settings::from_environment(),
                                 fetch what = fetch::runnable);

/// The model for which a draft layer is sought.
struct draft_search {
  std::filesystem::path model;  ///< A file or a folder.
  std::string_view spec = {};   ///< What `model` was resolved from.
  bool asks_hub = false;        ///< Whether to look in the repository itself, and not only in its cache.
  const model_description* described = nullptr;  ///< If given, the model's header is not read again.
};

/// Finds the draft (MTP) layer for speculative decoding: an mtp-*.gguf in the repository of a model from the
/// hub, or else beside the model, or in a folder named MTP beside it or one level up. If there is none and
/// the model is Qwen3.8-Flash-Next, returns the published one, from the cache or by downloading it. `warn` is
/// called with one line if a download fails, and for each file that is passed over because it does not fit
/// the model. The caller must check that the published layer fits.
std::optional<std::filesystem::path> find_draft_layer(
    const draft_search& search, const progress_callback& progress = {}, const log_callback& warn = {},
    const hub_settings& settings = hub_settings::from_environment(), fetch what = fetch::anything);

/// `find_draft_layer` for the result of `pull_model`. It asks the hub, unless the model's own file has a
/// usable draft layer.
std::optional<std::filesystem::path> pull_draft_layer(
    std::string_view spec, const std::filesystem::path& model, const progress_callback& progress,
    const log_callback& warn, const hub_settings& settings = hub_settings::from_environment());

/// Finds the vision tower of `model`, which `spec` named: an mmproj file near a local model, or in the
/// repository of one from the hub. Only with `asks_hub` does it download one; otherwise it looks in the
/// cache. `warn` is told why a model that could have a tower is left without. With `fetch::headers` the
/// result may be a header-only copy.
std::optional<std::filesystem::path> find_projector(
    std::string_view spec, const model_description& model, bool asks_hub, const progress_callback& progress,
    const log_callback& warn, const hub_settings& settings = hub_settings::from_environment(),
    fetch what = fetch::anything);

/// `find_projector` for the result of `pull_model`. It always asks the hub.
std::optional<std::filesystem::path> pull_projector(std::string_view spec, const std::filesystem::path& model,
                                                    const progress_callback& progress,
                                                    const log_callback& warn);

}  // namespace strata::detail

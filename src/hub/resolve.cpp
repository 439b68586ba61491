#include "strata/hub/resolve.hpp"

#include <algorithm>
#include <map>

#include "conversion.hpp"
#include "draft_layer.hpp"
#include "projector.hpp"
#include "repository.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/import.hpp"
#include "strata/hub/selection.hpp"
#include "strata/model/description.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view hub_prefix = "hf:";
constexpr int max_folder_depth = 4;

fs::file_type type_of(const fs::path& path) {
  std::error_code ignored;
  return fs::status(path, ignored).type();
}

bool is_file(const fs::path& path) { return type_of(path) == fs::file_type::regular; }

bool is_folder(const fs::path& path) { return type_of(path) == fs::file_type::directory; }

/// Returns an absolute path whose last component is the folder's name. Symbolic links are not resolved,
/// because those in a cache snapshot lead to blobs.
fs::path full_folder_path(const fs::path& folder) {
  return (fs::current_path() / folder / "").lexically_normal().parent_path();
}

std::optional<weight_format> import_format(std::string_view quant) {
  if (quant.empty()) return import_formats.front();
  const auto format = format_named(quant);
  return std::ranges::find(import_formats, format) != import_formats.end() ? format : std::nullopt;
}

weight_format require_import_format(std::string_view quant, std::string_view place) {
  if (const auto format = import_format(quant)) return *format;
  fail<usage_error>("{} is a safetensors checkpoint, which cannot become {}; choose one of Q8_0, F16, Q4_0",
                    place, quote(quant));
}

/// Whether `name` has the form OWNER/NAME, using only characters that the hub allows.
bool is_repository_name(std::string_view name) {
  const std::size_t slash = name.find('/');
  return slash != name.npos && is_plain_file_name(name.substr(0, slash)) &&
         is_plain_file_name(name.substr(slash + 1)) && name.find("--") == name.npos &&
         lower_case(name).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_./") == std::string::npos;
}

/// Throws if the headers show that Strata cannot run the model. A GGUF without tensors passes: it is a
/// vocabulary, which serves to tokenize.
void require_runnable(const fs::path& model) {
  const model_file files = model_file::open(model);
  if (files.tensors().empty()) return;
  describe_model(model, {.window_rows = 1});
  const tokenizer vocabulary(files.keys());
}

/// The models in `folder`, down to `depth`, among which to look for `quant`.
std::vector<gguf_offer> models_under(const fs::path& folder, int depth, std::string_view quant) {
  return without_draft_models(offers_among(files_under(folder, depth)), quant, [&](const gguf_offer& offer) {
    return is_draft_model(folder / offer.paths.front());
  });
}

/// A model named as hf:OWNER/REPO[:QUANT].
class hub_model {
 public:
  hub_model(std::string_view spec, const hub_settings& settings, const progress_callback& progress,
            fetch what)
      : settings_(settings), progress_(progress), what_(what) {
    const std::size_t colon = spec.find(':', hub_prefix.size());
    place_ = spec.substr(0, colon);
    name_ = place_.substr(hub_prefix.size());
    if (colon != spec.npos) quant_ = spec.substr(colon + 1);
    if (!is_repository_name(name_))
      fail<usage_error>("{} does not name a repository; write hf:OWNER/REPO or hf:OWNER/REPO:QUANT",
                        quote(spec));
  }

  std::optional<fs::path> from_cache(matching how) const {
    for (const fs::path& snapshot : repository_cache(settings_.downloads, name_).snapshots()) {
      const auto offers = models_under(snapshot, max_folder_depth, quant_);
      const auto found = offers_matching(offers, quant_, how);
      if (found.size() == 1 && found.front().complete()) return snapshot / found.front().paths.front();
      if (offers.empty() && import_format(quant_) && holds_checkpoint(snapshot, how))
        return convert(snapshot);
    }
    return std::nullopt;
  }

  fs::path from_hub_or_cache() const {
    std::optional<repository> remote;
    try {
      remote.emplace(settings_, name_);
    } catch (const hub_unreachable&) {
      if (auto cached = from_cache(matching::loose)) return *cached;
      throw;
    }
    std::map<std::string, fs::path> header_folders;
    const auto headers_of = [&](const gguf_offer& offer) {
      fs::path& folder = header_folders[offer.paths.front()];
      if (folder.empty()) folder = remote->readable_headers(offer.paths);
      return folder;
    };
    auto offers = offers_among(remote->paths());
    if (offers.size() > 1) {
      offers = without_draft_models(std::move(offers), quant_, [&](const gguf_offer& offer) {
        try {
          return is_draft_model(headers_of(offer) / offer.paths.front());
        } catch (const error&) {
          return false;  // If this one is chosen, its check or its download reports the fault.
        }
      });
    }
    if (offers.empty()) return download_checkpoint(*remote);
    const gguf_offer chosen = choose_offer(offers, quant_, place_);
    if (what_ != fetch::anything && !remote->is_downloaded(chosen.paths)) {
      const fs::path headers = headers_of(chosen);
      check_headers(headers, chosen.paths.front());
      if (what_ == fetch::headers) return headers / chosen.paths.front();
    }
    remote->download(chosen.paths, progress_);
    return remote->snapshot() / chosen.paths.front();
  }

  std::optional<fs::path> draft_layer(const draft_search& search, const log_callback& warn) const {
    if (search.asks_hub) {
      try {
        if (auto own = download_draft_layer(search, repository(settings_, name_), progress_, warn, what_))
          return own;
      } catch (const std::runtime_error& problem) {
        if (warn) warn(fmt::format("Could not download the repository's draft layer: {}", problem.what()));
      }
    }
    std::vector<fs::path> cached;
    for (const fs::path& snapshot : repository_cache(settings_.downloads, name_).snapshots())
      for (const gguf_offer& offer :
           offers_among(files_under(snapshot, max_folder_depth), gguf_role::draft_layer))
        if (offer.complete()) cached.push_back(snapshot / offer.paths.front());
    return first_usable_draft_layer(search, cached, warn);
  }

  std::optional<fs::path> projector(const model_description& model, bool asks_hub,
                                    const log_callback& warn) const {
    if (asks_hub) {
      try {
        return download_projector(model, repository(settings_, name_), progress_, warn, what_);
      } catch (const std::runtime_error& problem) {
        warn(fmt::format("Could not download the vision tower: {}", problem.what()));
      }
    }
    std::optional<fs::path> cached =
        cached_projector(model, repository_cache(settings_.downloads, name_), warn);
    if (!cached && !asks_hub)
      warn(
          "The model cannot see pictures, as the cache has no vision tower for it; pull it again to look for "
          "one");
    return cached;
  }

 private:
  /// Checks the header-only copy of `path` in `folder`. An error names the repository's file rather than the
  /// copy.
  void check_headers(const fs::path& folder, const std::string& path) const {
    try {
      require_runnable(folder / path);
    } catch (const usage_error&) {
      throw;
    } catch (const error& problem) {
      std::string message = problem.what();
      if (const std::string local = folder.string(); message.starts_with(local))
        message.replace(0, local.size(), place_);
      throw error(message);
    }
  }

  /// Whether a cached snapshot holds a complete checkpoint; another program may have fetched only part of it.
  /// Exact matching, used while the hub can still be asked, also requires the optional tokenizer_config.json.
  static bool holds_checkpoint(const fs::path& snapshot, matching how) {
    const auto has = [&](std::string_view name) { return is_file(snapshot / name); };
    return has("config.json") && has("tokenizer.json") &&
           (how == matching::loose || has("tokenizer_config.json")) &&
           std::ranges::all_of(checkpoint_weight_files(snapshot), has);
  }

  /// Downloads the weights last, so that an unsupported model is rejected before the large download.
  fs::path download_checkpoint(const repository& remote) const {
    const bool sharded = !remote.contains(single_weight_file);
    if (!remote.contains("config.json") || (sharded && !remote.contains(weight_index_file)))
      fail("{} holds neither a GGUF model nor a safetensors checkpoint; choose a repository that does",
           place_);
    require_import_format(quant_, place_);
    remote.download(std::vector<std::string>{"config.json"}, progress_);
    check_checkpoint_config(remote.snapshot());

    std::vector<std::string> small_files;
    for (const std::string_view name : checkpoint_side_files)
      if (remote.contains(name) || name == "tokenizer.json") small_files.emplace_back(name);
    if (sharded) small_files.emplace_back(weight_index_file);
    remote.download(small_files, progress_);
    remote.download(checkpoint_weight_files(remote.snapshot()), progress_);
    return convert(remote.snapshot());
  }

  fs::path convert(const fs::path& snapshot) const {
    return converted_checkpoint({snapshot, name_.substr(name_.find('/') + 1), place_},
                                require_import_format(quant_, place_), settings_.conversions, progress_);
  }

  const hub_settings& settings_;
  const progress_callback& progress_;
  fetch what_;
  std::string place_;  ///< The spec without the quant.
  std::string name_;
  std::string quant_;
};

fs::path resolve_folder(const fs::path& folder, std::string_view quant, const hub_settings& settings,
                        const progress_callback& progress) {
  const auto beside = models_under(folder, 0, quant);
  if (quant.empty() && !beside.empty()) return folder;

  const bool has_weights = is_file(folder / single_weight_file) || is_file(folder / weight_index_file);
  if (has_weights ? offers_matching(beside, quant, matching::exact).empty()
                  : beside.empty() && is_file(folder / "config.json")) {
    const fs::path full = full_folder_path(folder);
    return converted_checkpoint({folder, full.filename().string(), full.string()},
                                require_import_format(quant, folder.string()), settings.conversions,
                                progress);
  }
  const auto offers = models_under(folder, 1, quant);
  if (offers.empty())
    fail("{} holds neither a GGUF model nor a safetensors checkpoint; give the folder that does",
         folder.string());
  return folder / choose_offer(offers, quant, folder.string()).paths.front();
}

fs::path resolve_path(std::string_view spec, const hub_settings& settings,
                      const progress_callback& progress) {
  if (spec.empty())
    fail<usage_error>("the model's name is empty; give a GGUF file, a folder or hf:OWNER/REPO");
  fs::path path(spec);
  if (is_folder(path)) return resolve_folder(path, "", settings, progress);
  if (is_file(path) && lower_case(spec).ends_with(".safetensors"))
    fail<usage_error>("{} is only a part of a checkpoint; give its folder", spec);
  if (type_of(path) != fs::file_type::not_found) return path;

  const std::size_t colon = spec.rfind(':');
  if (colon != spec.npos && is_folder(spec.substr(0, colon)))
    return resolve_folder(spec.substr(0, colon), spec.substr(colon + 1), settings, progress);
  if (spec.find("huggingface.co/") != spec.npos || spec.find("hf.co/") != spec.npos)
    fail<usage_error>("{} is a web address; write hf:OWNER/REPO or hf:OWNER/REPO:QUANT", quote(spec));
  if (is_repository_name(spec.substr(0, colon)) && role_of(spec) == gguf_role::none)
    fail("{0} does not exist; check the path, or write hf:{0} for a model on Hugging Face", spec);
  fail("{} does not exist; check the path", spec);
}

/// The complete mtp-*.gguf files near `model`, the nearest first.
std::vector<fs::path> draft_layers_near(const fs::path& model) {
  const fs::path folder = full_folder_path(is_folder(model) ? model : model.parent_path());
  const fs::path above = folder.parent_path();
  std::vector<fs::path> found;
  for (const fs::path& place : {folder, folder / "MTP", folder / "mtp", above / "MTP", above / "mtp"})
    for (const gguf_offer& offer : offers_among(files_under(place, 0), gguf_role::draft_layer)) {
      const fs::path path = place / offer.paths.front();
      // On some file systems MTP and mtp are the same folder.
      const auto is_same = [&](const fs::path& other) {
        std::error_code ignored;
        return fs::equivalent(path, other, ignored);
      };
      if (offer.complete() && std::ranges::none_of(found, is_same)) found.push_back(path);
    }
  return found;
}

}  // namespace

fs::path resolve_model(std::string_view spec, const progress_callback& progress, const hub_settings& settings,
                       fetch what, bool* asked_hub) {
  if (asked_hub != nullptr) *asked_hub = false;
  if (!spec.starts_with(hub_prefix)) return resolve_path(spec, settings, progress);
  const hub_model model(spec, settings, progress, what);
  const auto cached = model.from_cache(matching::exact);
  if (asked_hub != nullptr) *asked_hub = !cached;
  return cached ? *cached : model.from_hub_or_cache();
}

fs::path pull_model(std::string_view spec, const progress_callback& progress, const hub_settings& settings,
                    fetch what) {
  fs::path model = spec.starts_with(hub_prefix)
                       ? hub_model(spec, settings, progress, what).from_hub_or_cache()
                       : resolve_path(spec, settings, progress);
  if (what == fetch::runnable) require_runnable(model);
  return model;
}

std::optional<fs::path> find_draft_layer(const draft_search& search, const progress_callback& progress,
                                         const log_callback& warn, const hub_settings& settings, fetch what) {
  if (auto own = search.spec.starts_with(hub_prefix)
                     ? hub_model(search.spec, settings, progress, what).draft_layer(search, warn)
                     : first_usable_draft_layer(search, draft_layers_near(search.model), warn))
    return own;
  if (!is_flash_next(search)) return std::nullopt;
  try {
    return published_draft_layer(settings, progress, what);
  } catch (const std::runtime_error& problem) {
    if (warn)
      warn(fmt::format("Going on without Flash-Next's draft layer, and so more slowly: {}", problem.what()));
    return std::nullopt;
  }
}

std::optional<fs::path> pull_draft_layer(std::string_view spec, const fs::path& model,
                                         const progress_callback& progress, const log_callback& warn,
                                         const hub_settings& settings) {
  const bool is_vocabulary = model_file::open(model).tensors().empty();
  if (!is_vocabulary && describe_model(model, {.window_rows = 2}).drafter) return std::nullopt;
  return find_draft_layer({.model = model, .spec = spec, .asks_hub = true}, progress, warn, settings);
}

std::optional<fs::path> find_projector(std::string_view spec, const model_description& model, bool asks_hub,
                                       const progress_callback& progress, const log_callback& warn,
                                       const hub_settings& settings, fetch what) {
  if (!takes_pictures(model)) return std::nullopt;
  if (!spec.starts_with(hub_prefix)) return projector_near(model, warn);
  return hub_model(spec, settings, progress, what).projector(model, asks_hub, warn);
}

std::optional<fs::path> pull_projector(std::string_view spec, const fs::path& model,
                                       const progress_callback& progress, const log_callback& warn) {
  if (model_file::open(model).tensors().empty()) return std::nullopt;  // It is only a vocabulary.
  return find_projector(spec, describe_model(model, {.window_rows = 1}), true, progress, warn);
}

}  // namespace strata::detail

#include "draft_layer.hpp"

#include <algorithm>

#include "strata/core/fail.hpp"
#include "strata/hub/selection.hpp"
#include "strata/model/description.hpp"

namespace strata::detail {
namespace {

constexpr const char* publisher = "unsloth/Qwen3.8-Flash-Next-GGUF";
/// The smallest published variant, at 1.9 GB. It shares the main model's embedding and output head.
constexpr const char* sidecar = "MTP/mtp-Qwen3.8-Flash-Next-shared-Q4_K_M.gguf";

/// Whether the file at `path` is a readable GGUF with the draft layer of another architecture than that of
/// `model`.
bool is_for_other_architecture(const std::filesystem::path& path, const model_description& model) {
  try {
    const model_file file = model_file::open(path);
    const bool has_draft_block = std::ranges::any_of(file.tensors(), [](const tensor_info& tensor) {
      return tensor.name.ends_with(".nextn.eh_proj.weight");
    });
    return has_draft_block && file.keys().text("general.architecture") != model.architecture;
  } catch (const error&) {
    return false;
  }
}

}  // namespace

std::string why_not_drafting(const std::filesystem::path& found, const error& problem) {
  // An error's advice follows its last semicolon. Advice on the option is no use, as the user did not give
  // it.
  std::string_view cause = problem.what();
  if (const std::size_t advice = cause.rfind("; ");
      cause.find(option_name("draft_file"), advice) != cause.npos)
    cause = cause.substr(0, advice);
  return fmt::format("Not drafting with {}: {}", found.filename().string(), cause);
}

std::optional<std::filesystem::path> first_usable_draft_layer(
    const draft_search& search, std::span<const std::filesystem::path> candidates, const log_callback& warn) {
  if (candidates.empty()) return std::nullopt;
  model_description trunk;
  try {
    trunk =
        search.described != nullptr ? *search.described : describe_model(search.model, {.window_rows = 1});
  } catch (const error&) {
    return candidates.front();
  }
  for (const std::filesystem::path& candidate : candidates) {
    if (is_for_other_architecture(candidate, trunk)) continue;
    engine_options options{.window_rows = 2};
    options.draft_file = candidate;
    try {
      describe_stage(trunk, options, 0, static_cast<int>(trunk.layers.size()));
      return candidate;
    } catch (const error& problem) {
      if (warn) warn(why_not_drafting(candidate, problem));
    }
  }
  return std::nullopt;
}

std::optional<std::filesystem::path> download_draft_layer(const draft_search& search,
                                                          const repository& remote,
                                                          const progress_callback& progress,
                                                          const log_callback& warn, fetch what) {
  std::vector<gguf_offer> offers = offers_among(remote.paths(), gguf_role::draft_layer);
  std::erase_if(offers, std::not_fn(&gguf_offer::complete));
  std::ranges::stable_sort(offers, {}, [&](const gguf_offer& offer) {
    return std::pair(!remote.is_downloaded(offer.paths), offer.paths.front() != sidecar);
  });
  for (const gguf_offer& offer : offers) {
    std::filesystem::path header = offer.paths.front();
    try {
      header = remote.readable_headers(offer.paths) / header;
    } catch (const error& problem) {
      if (warn) warn(why_not_drafting(header, problem));
      continue;
    }
    if (!first_usable_draft_layer(search, {&header, 1}, warn)) continue;
    if (what == fetch::headers) return header;
    remote.download(offer.paths, progress);
    return remote.snapshot() / offer.paths.front();
  }
  return std::nullopt;
}

bool is_flash_next(const draft_search& search) {
  try {
    const auto file = search.described != nullptr
                          ? search.described->files.front()
                          : std::make_shared<const model_file>(model_file::open(search.model));
    const metadata& keys = file->keys();
    // The benchmark's synthetic stand-in model has the same shape but not the real weights, so exclude it.
    // A pruned model, such as ISTA-DASLab's Coder, has fewer than the original's 512 experts.
    return keys.text("general.architecture") == "qwen4exp" && keys.integer("qwen4exp.block_count") == 48 &&
           keys.integer("qwen4exp.embedding_length") == 2560 &&
           keys.integer("qwen4exp.expert_count") <= 512 &&
           !keys.text("general.name", "").ends_with("stand-in");
  } catch (const error&) {
    return false;
  }
}

std::filesystem::path published_draft_layer(const hub_settings& settings, const progress_callback& progress,
                                            fetch what) {
  for (const std::filesystem::path& snapshot : repository_cache(settings.downloads, publisher).snapshots())
    if (std::error_code ignored; is_regular_file(snapshot / sidecar, ignored)) return snapshot / sidecar;
  const repository remote(settings, publisher);
  const std::vector<std::string> paths{sidecar};
  if (what == fetch::headers) return remote.download_headers(paths) / sidecar;
  remote.download(paths, progress);
  return remote.snapshot() / sidecar;
}

}  // namespace strata::detail

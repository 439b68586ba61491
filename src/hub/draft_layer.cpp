#include "draft_layer.hpp"

#include "repository.hpp"
#include "strata/gguf/model_file.hpp"

namespace strata::detail {
namespace {

constexpr const char* publisher = "unsloth/Qwen3.8-Flash-Next-GGUF";
/// The smallest published variant, at 1.9 GB. It shares the main model's embedding and output head.
constexpr const char* sidecar = "MTP/mtp-Qwen3.8-Flash-Next-shared-Q4_K_M.gguf";

}  // namespace

bool is_flash_next(const std::filesystem::path& model) {
  try {
    const model_file files = model_file::open(model);
    const metadata& keys = files.keys();
    // The benchmark's synthetic stand-in model has the same shape but not the real weights, so exclude it.
    return keys.text("general.architecture") == "qwen4exp" && keys.integer("qwen4exp.block_count") == 48 &&
           keys.integer("qwen4exp.embedding_length") == 2560 &&
           keys.integer("qwen4exp.expert_count") == 512 &&
           !keys.text("general.name", "").ends_with("stand-in");
  } catch (const error&) {
    return false;
  }
}

std::filesystem::path published_draft_layer(const hub_settings& settings, const progress_callback& progress) {
  for (const std::filesystem::path& snapshot : repository_cache(settings.downloads, publisher).snapshots())
    if (std::error_code ignored; is_regular_file(snapshot / sidecar, ignored)) return snapshot / sidecar;
  const repository remote(settings, publisher);
  remote.download(std::vector<std::string>{sidecar}, progress);
  return remote.snapshot() / sidecar;
}

}  // namespace strata::detail

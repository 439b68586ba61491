#include "common/engine_settings.hpp"

#include "strata/backend/shapes.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/routing/comparison.hpp"
#include "strata/routing/parse.hpp"

namespace strata::app {
namespace {

/// The choices in `self.values` must be listed in the order of the member's enumeration.
template <auto Member>
void set_choice(const engine_setting& self, std::string_view text, engine_options& options) {
  options.*Member = static_cast<std::remove_reference_t<decltype(options.*Member)>>(
      detail::parse_choice(text, self.values));
}

template <auto Member, int Least, int Most>
void set_integer(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.*Member = static_cast<int>(detail::parse_count(text, Least, Most));
}

template <auto Member>
void set_bytes(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.*Member = detail::parse_bytes(text);
}

void set_routing(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.routing = detail::parse_routing(text);
  if (detail::same_routing(options.routing, routing::tunable{})) options.routing.reset();
}

template <auto Member, int Least>
void set_count_or_auto(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  (options.*Member).reset();
  if (detail::lower_case(text) != "auto")
    options.*Member = static_cast<int>(detail::parse_count(text, Least, 1 << 30));
}

void set_pcie_fraction(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.pcie_fraction.reset();
  if (detail::lower_case(text) != "auto") options.pcie_fraction = detail::parse_real(text, 0, 1);
}

void set_batch(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.batch =
      detail::lower_case(text) == "auto" ? 0 : static_cast<int>(detail::parse_integer(text, 1, 64));
}

void set_cards(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.cards.clear();
  for (const std::string_view card : detail::split(text, ',')) {
    const std::size_t colon = card.find(':');
    options.cards.push_back({static_cast<int>(detail::parse_integer(card.substr(0, colon), 0, 255)), {}});
    if (colon != std::string_view::npos)
      options.cards.back().vram_limit = detail::parse_bytes(card.substr(colon + 1));
  }
}

void set_layer_split(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.layer_split.clear();
  if (detail::lower_case(text) == "auto") return;
  for (const std::string_view layer : detail::split(text, ','))
    options.layer_split.push_back(static_cast<int>(detail::parse_integer(layer, 1, 1023)));
}

template <auto Member>
void set_path(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.*Member = text;
}

constexpr engine_setting engine_table[] = {
    {"device", "auto|cpu", "Where the model runs; auto is the GPU, if this build supports one",
     set_choice<&engine_options::device>},
    {"storage", "auto|mmap|unbuffered|cached-overlapped|resident",
     "How expert weights are loaded from disk into RAM; auto reports what it chose, and why",
     set_choice<&engine_options::storage>},
    {"routing", "POLICY",
     "Expert routing: exact, or any of the lossy tail-skip[:7], prior[:0.5] and resident[:0.5], joined by "
     "commas",
     set_routing},
    {"vram-limit", "SIZE", "VRAM to use in all, such as 12G; by default all but 700 MiB",
     set_bytes<&engine_options::vram_limit>},
    {"gpus", "CARDS", "The GPUs to split the layers over, each with an optional VRAM limit, such as 0,1:8G",
     set_cards},
    {"layer-split", "LAYERS",
     "Pipeline split: the first layer of each GPU after the first, such as 16,32, or auto", set_layer_split},
    {"pipeline-windows", "auto|off|on",
     "With several GPUs, start a single request's next decode step before its drafts are verified; auto does "
     "so where it is faster",
     set_choice<&engine_options::pipeline_windows>},
    {"batch", "N", "The most requests that decode in one batch; auto is 4, or 8 if all experts fit in VRAM",
     set_batch},
    {"ram-limit", "SIZE", "RAM to use in all, such as 32G; by default what is available",
     set_bytes<&engine_options::ram_limit>},
    {"ram-budget", "SIZE", "RAM for expert weights; by default all that can be spared",
     set_bytes<&engine_options::ram_budget>},
    {"ple-io", "auto|direct|mmap",
     "How the n-gram embedding table is read: by direct I/O or through a memory map",
     set_choice<&engine_options::ngram_io>},
    {"expert-profile", "FILE",
     "The file that saves expert usage between runs, to warm the expert cache, or none; by default in the "
     "cache folder",
     set_path<&engine_options::expert_profile>},
    {"threads", "N", "CPU threads; by default one for each physical core",
     set_integer<&engine_options::threads, 1, 1024>},
    {"isa", "scalar|avx|avx2|avx512", "The widest instruction set that CPU kernels may use",
     set_choice<&engine_options::isa>},
    {"expert-cache", "SLOTS",
     "The expert cache's size, in experts over all layers; auto is all that fit in VRAM, and none on a CPU",
     set_count_or_auto<&engine_options::expert_cache, 0>},
    {"pcie-frac", "SHARE",
     "The share of expert cache misses, from 0 to 1, that are copied to the GPU instead of run on the CPU; "
     "auto goes by measured cost",
     set_pcie_fraction},
    {"look-ahead", "off|on",
     "Expert prefetch: predict the next layer's experts and load them early; on by default",
     set_choice<&engine_options::look_ahead>},
    {"max-context", "N", "The context length in tokens; by default as long as fits, up to the trained length",
     set_integer<&engine_options::max_context, 1, 1 << 24>},
    {"kv", "fp16|int8", "The KV cache's format; int8 is smaller, and lossy", set_choice<&engine_options::kv>},
    {"kv-resident", "N",
     "KV offload: the tokens whose KV cache stays in VRAM, or auto; the rest is kept in RAM",
     set_count_or_auto<&engine_options::kv_resident, 1>},
    {"prompt-chunk", "N",
     "The prefill chunk size in tokens; by default 4096 to 8192 on a GPU and 512 on a CPU",
     set_integer<&engine_options::prompt_chunk, 1, 8192>},
    {"spec", "N",
     "Speculative decoding: the most tokens verified in one step, up to 8; 1 turns it off; by default 4",
     set_integer<&engine_options::window_rows, 1, detail::max_window_rows>},
    {"mtp", "FILE",
     "The multi-token prediction (MTP) layer that drafts tokens; by default an mtp-*.gguf beside the model, "
     "or the model's own",
     set_path<&engine_options::draft_file>},
    {"mtp-norm", "all-streams|each-stream",
     "Whether the MTP layer's first norm covers all residual streams together or each alone; it affects only "
     "the acceptance rate",
     set_choice<&engine_options::draft_norm_scope>},
    {"mtp-vocab", "N",
     "Drafts use a shortlist if the vocabulary has more than N tokens; by default 65536; 0 means never",
     set_integer<&engine_options::draft_vocabulary, 0, 1 << 30>},
    {"mmproj", "FILE",
     "The vision tower, through which the model sees pictures, or none; by default an mmproj-*.gguf beside "
     "the model",
     set_path<&engine_options::mmproj_file>},
    {"image-max-tokens", "N", "The most tokens in a picture, each of 32 x 32 pixels; by default 1024",
     set_integer<&engine_options::image_tokens, 1, 16384>},
    {"steps", "recorded|segmented",
     "recorded runs a decode step as one CUDA graph; segmented synchronises with the GPU at every layer",
     set_choice<&engine_options::steps>},
};

}  // namespace

void engine_setting::apply(std::string_view text, engine_options& options) const {
  try {
    parse(*this, text, options);
  } catch (const usage_error& problem) {
    detail::fail<usage_error>("--{}: {}", name, problem.what());
  }
}

std::span<const engine_setting> engine_settings() { return engine_table; }

}  // namespace strata::app

#include "common/engine_settings.hpp"

#include "strata/backend/shapes.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/routing/comparison.hpp"
#include "strata/routing/parse.hpp"

namespace strata::app {
namespace {

/// The setting's choices are in the order of the enumeration.
template <auto Member>
void set_choice(const engine_setting& self, std::string_view text, engine_options& options) {
  options.*Member = static_cast<std::remove_reference_t<decltype(options.*Member)>>(
      detail::parse_choice(text, self.values));
}

template <auto Member, int Least, int Most>
void set_integer(const engine_setting& /*self*/, std::string_view text, engine_options& options) {
  options.*Member = static_cast<int>(detail::parse_integer(text, Least, Most));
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
    options.*Member = static_cast<int>(detail::parse_integer(text, Least, 1 << 30));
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
    {"device", "auto|cpu", "Where the model runs; auto is the build's GPU, if it has one",
     set_choice<&engine_options::device>},
    {"storage", "auto|mmap|unbuffered|cached-overlapped|resident",
     "How experts reach RAM; auto says what it picked, and why", set_choice<&engine_options::storage>},
    {"routing", "POLICY",
     "exact, or any of tail-skip[:7], prior[:0.5] and resident[:0.5] joined by commas; all but exact change "
     "answers",
     set_routing},
    {"vram-limit", "SIZE", "VRAM to use in all, such as 12G; by default all but 700 MiB",
     set_bytes<&engine_options::vram_limit>},
    {"gpus", "CARDS", "The cards to split the layers over, each with an optional limit, such as 0,1:8G",
     set_cards},
    {"layer-split", "LAYERS", "The first layer of each card after the first, such as 16,32, or auto",
     set_layer_split},
    {"pipeline-windows", "auto|off|on",
     "On a detail::split, start a lone request's next window early; auto does where it pays",
     set_choice<&engine_options::pipeline_windows>},
    {"batch", "N", "Requests that decode together, or auto: 4, and 8 if all experts are in VRAM", set_batch},
    {"ram-limit", "SIZE", "RAM to plan with, such as 32G; by default what is available",
     set_bytes<&engine_options::ram_limit>},
    {"ram-budget", "SIZE", "RAM that storage may keep experts in; by default what there is to spare",
     set_bytes<&engine_options::ram_budget>},
    {"ple-io", "auto|direct|mmap", "How rows of the n-gram table are read",
     set_choice<&engine_options::ngram_io>},
    {"expert-profile", "FILE",
     "Where the hot experts are remembered between runs, or none; by default in the cache folder",
     set_path<&engine_options::expert_profile>},
    {"threads", "N", "CPU threads; by default one for each physical core",
     set_integer<&engine_options::threads, 1, 1024>},
    {"isa", "scalar|avx|avx2|avx512", "The widest CPU kernels to use", set_choice<&engine_options::isa>},
    {"expert-cache", "SLOTS", "Experts in the fast tier, or auto: all that fit in VRAM, and none on a CPU",
     set_count_or_auto<&engine_options::expert_cache, 0>},
    {"pcie-frac", "SHARE", "Share of misses that cross PCIe, from 0 to 1, or auto: by measured cost",
     set_pcie_fraction},
    {"look-ahead", "off|on",
     "Guess each layer's misses a layer early and fetch them meanwhile; on by default",
     set_choice<&engine_options::look_ahead>},
    {"max-context", "N", "Tokens in a conversation; by default the trained length, up to 32768",
     set_integer<&engine_options::max_context, 1, 1 << 24>},
    {"kv", "fp16|int8", "How keys and values are stored", set_choice<&engine_options::kv>},
    {"kv-resident", "N",
     "Tokens whose keys and values stay in VRAM, the rest lying in RAM behind a cache; or auto",
     set_count_or_auto<&engine_options::kv_resident, 1>},
    {"prompt-chunk", "N", "Rows that a prompt reads at once; by default 4096 on a GPU and 512 on a CPU",
     set_integer<&engine_options::prompt_chunk, 1, 8192>},
    {"spec", "N", "Rows in a decode window, up to 8; 1 means no drafts; by default 4",
     set_integer<&engine_options::window_rows, 1, detail::max_window_rows>},
    {"mtp", "FILE", "The draft layer; by default an mtp-*.gguf beside the model, or the model's own",
     set_path<&engine_options::draft_file>},
    {"mtp-norm", "all-streams|each-stream",
     "What the draft layer's first norm spans; it changes only acceptance",
     set_choice<&engine_options::draft_norm_scope>},
    {"mtp-vocab", "N",
     "Draft among so many of the commonest tokens and those in the conversation; by default 65536; 0 means "
     "all",
     set_integer<&engine_options::draft_vocabulary, 0, 1 << 30>},
    {"steps", "recorded|segmented",
     "A decode step as one captured graph, or with the host waiting at each layer",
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

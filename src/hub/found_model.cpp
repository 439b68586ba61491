#include "strata/hub/found_model.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cache_names.hpp"
#include "draft_layer.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/runtime/model_runner.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/text/text_file.hpp"
#include "strata/text/tokenizer.hpp"

namespace strata::detail {
namespace {

/// Applies new options to the model. If they are invalid it throws, and the old ones remain.
void change_options(found_model& model, engine_options options) {
  // Describing it as one stage with all the layers reuses the files that are already open.
  const auto layers = static_cast<int>(model.description.layers.size());
  model.description = describe_stage(model.description, options, 0, layers);
  model.options = std::move(options);
}

/// Looks for a draft layer in a separate file, and uses it if it fits. A file that was merely found nearby
/// may belong to another model, so a mismatch is not an error.
void adopt_draft_layer(found_model& model, const draft_search& search, const hub_settings& hub, fetch what) {
  const auto sidecar = find_draft_layer(search, model.options.progress, model.log, hub, what);
  if (!sidecar) return;
  engine_options options = model.options;
  options.draft_file = *sidecar;
  const std::vector<std::string> earlier = model.description.warnings;
  try {
    change_options(model, std::move(options));
  } catch (const error& problem) {
    model.log(why_not_drafting(*sidecar, problem));
  }
  // The new description no longer says why the draft layer in the model's own file was passed over.
  for (const std::string& warning : earlier)
    if (std::ranges::count(model.description.warnings, warning) == 0) model.log("Warning: " + warning);
}

/// The default path of the expert profile, named after the model's file and its size. Empty for a model with
/// under 2 GiB of experts, which loads too quickly to need one.
std::filesystem::path default_profile(const model_description& model) {
  const std::filesystem::path folder = profile_folder();
  if (folder.empty() || total_bytes(model.experts) < 2 * gib) return {};
  const file& first = model.files.front()->shard(0);
  return folder / profile_name(first.path(), first.size());
}

}  // namespace

found_model::found_model(std::string_view spec, engine_options given, log_callback logger, fetch what)
    : options(std::move(given)), log(std::move(logger)) {
  const hub_settings hub = hub_settings::from_environment();
  bool asked_hub = false;
  path = resolve_model(spec, options.progress, hub, what, &asked_hub);
  const bool seeks_projector = options.mmproj_file.empty();
  if (lower_case(options.mmproj_file.string()) == "none") options.mmproj_file.clear();
  description = describe_model(path, options);
  // A plan tokenizes nothing, but must not promise that a model will run if Strata lacks its tokenizer.
  if (what == fetch::headers) const tokenizer vocabulary(keys());
  if (options.window_rows > 1 && !description.drafter)
    adopt_draft_layer(*this, {path, spec, asked_hub, &description}, hub, what);
  if (const auto tower = seeks_projector
                             ? find_projector(spec, description, asked_hub, options.progress, log, hub, what)
                             : std::nullopt) {
    options.mmproj_file = *tower;
    description.vision = describe_vision(description, options);
  }
  if (options.expert_profile.empty()) {
    options.expert_profile = default_profile(description);
  } else if (lower_case(options.expert_profile.string()) == "none") {
    options.expert_profile.clear();
  }
  for (const std::string& warning : description.warnings) log("Warning: " + warning);
}

chat_template found_model::chat_format(const tokenizer& vocabulary, const std::string& override_file) const {
  if (override_file.empty() && keys().text("tokenizer.chat_template", "").empty())
    fail("{} has no chat template; give one with {}, or send the prompt as it is with {}", keys().origin(),
         option_name("chat_template"), option_name("raw"));
  if (override_file.empty()) return chat_template::from_metadata(keys(), vocabulary);
  return {read_text_file(override_file), vocabulary};
}

sampling_advice found_model::advised_sampling() const { return detail::advised_sampling(keys()); }

std::optional<picture_input> found_model::pictures() const {
  const std::optional<vision_description>& tower = description.vision;
  if (!tower) return std::nullopt;
  return picture_input{tower->pad_token, {tower->min_tokens, tower->max_tokens}};
}

void found_model::make_room_for(std::int64_t tokens) {
  if (options.max_context > 0 || tokens <= description.context) return;
  engine_options longer = options;
  longer.max_context = static_cast<int>(std::min<std::int64_t>(tokens, description.trained_length));
  change_options(*this, std::move(longer));
}

any_engine found_model::load() const {
  any_engine engine = open_engine(path, options);
  log(engine.summary());
  for (const std::string& warning : engine.detail_runner().store()->warnings()) log("Warning: " + warning);
  return engine;
}

}  // namespace strata::detail

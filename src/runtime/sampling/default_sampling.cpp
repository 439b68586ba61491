#include "strata/runtime/sampling/default_sampling.hpp"

#include <algorithm>

#include "strata/gguf/metadata.hpp"

namespace strata::detail {
namespace {

constexpr std::string_view temperature_key = "general.sampling.temp";
constexpr std::string_view presence_key = "general.sampling.penalty_present";

/// What the publishers advise for their architectures, which many files leave out.
sampling_options advice_for(std::string_view architecture) {
  if (architecture == "gpt-oss") return {.temperature = 1, .top_k = 0, .top_p = 1};
  if (architecture == "gemma4") return {.temperature = 1, .top_k = 64, .top_p = 0.95F};
  if (architecture == "glm5-next") return {.temperature = 1, .top_k = 0, .top_p = 0.95F};
  return {.temperature = 0.7F, .top_k = 20, .top_p = 0.95F};
}

sampling_options advice_in(const metadata& keys) {
  const sampling_options usual = advice_for(keys.text("general.architecture", ""));
  // Some files use -1 to disable top-k.
  const auto top_k =
      std::clamp<std::int64_t>(keys.integer("general.sampling.top_k", usual.top_k), 0, 1 << 30);
  return {.temperature = static_cast<float>(keys.real(temperature_key, usual.temperature)),
          .top_k = static_cast<int>(top_k),
          .top_p = static_cast<float>(keys.real("general.sampling.top_p", usual.top_p)),
          .min_p = static_cast<float>(keys.real("general.sampling.min_p", 0)),
          .repetition_penalty = static_cast<float>(keys.real("general.sampling.penalty_repeat", 1)),
          .presence_penalty = static_cast<float>(keys.real(presence_key, 0)),
          .frequency_penalty = static_cast<float>(keys.real("general.sampling.penalty_freq", 0))};
}

/// Whether this is a Qwen model whose file recommends nothing other than Qwen's own settings for thinking
/// mode: a temperature of 0.6 for Qwen3, and of 1 for later models.
bool follows_qwen(const metadata& keys, const sampling_options& advice) {
  return keys.text("general.architecture", "").starts_with("qwen") && advice.top_k == 20 &&
         advice.top_p == 0.95F &&
         (!keys.contains(temperature_key) || advice.temperature == 0.6F || advice.temperature == 1);
}

}  // namespace

sampling_advice advised_sampling(const metadata& keys) {
  const sampling_options usual = advice_in(keys);
  sampling_options without_thinking = usual;
  // Qwen's settings for non-thinking mode are only in its model cards, not in the files.
  if (follows_qwen(keys, usual)) {
    without_thinking.temperature = 0.7F;
    without_thinking.top_p = 0.8F;
    without_thinking.presence_penalty = static_cast<float>(keys.real(presence_key, 1.5));
  }
  return {usual, without_thinking};
}

sampling_options default_sampling(const sampling_advice& advised, bool thinking_is_off,
                                  std::optional<float> temperature) {
  sampling_options options = thinking_is_off ? advised.without_thinking : advised.usual;
  options.temperature = temperature.value_or(options.temperature);
  // Explicitly greedy sampling should give the model's top token, so drop the default penalties.
  if (temperature == 0) {
    options.presence_penalty = 0;
    options.frequency_penalty = 0;
    options.repetition_penalty = 1;
  }
  return options;
}

}  // namespace strata::detail

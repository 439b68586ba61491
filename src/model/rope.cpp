#include "rope.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "strata/core/fail.hpp"
#include "strata/model/pooling.hpp"

namespace strata::detail {
namespace {

constexpr int default_context = 32768;
/// Texts to embed are short, and such a model often shares the memory with a chat model.
constexpr int default_embedding_context = 8192;
/// The largest YaRN factor that we apply on our own, which is what the models' makers have validated.
constexpr int max_yarn_factor = 4;

/// YaRN: divides by `factor` the frequencies of the dimension pairs that complete less than one rotation over
/// the trained length, keeps those that complete more than 32, and interpolates linearly in between.
void apply_yarn(model_description& model, double base, int trained, double factor, bool truncates) {
  const int size = model.shape.attention.rope_size;
  const auto pair_with_rotations = [&](double times) {
    return size * std::log(trained / (times * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  const double fast = pair_with_rotations(32), slow = pair_with_rotations(1);
  const double low = std::max(truncates ? std::floor(fast) : fast, 0.0);
  const double high = std::min(truncates ? std::ceil(slow) : slow, size - 1.0);
  for (int i = 0; i < size / 2; ++i) {
    const double slowed = std::clamp((i - low) / std::max(high - low, 0.001), 0.0, 1.0);
    model.rope_frequencies[i] *= static_cast<float>(1 - slowed + slowed / factor);
  }
  model.shape.attention.rope_gain = static_cast<float>(1 + 0.1 * std::log(factor));
}

std::vector<float> plain_frequencies(float base, int pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i)
    frequencies[i] = 1 / std::pow(base, static_cast<float>(i) / static_cast<float>(pairs));
  return frequencies;
}

/// Sliding layers that have a base of their own are never scaled, since their distances do not grow with the
/// context. Otherwise they share the other layers' RoPE.
void read_sliding_rope(const model_reader& file) {
  model_description& model = file.model();
  attention_shape& sliding = model.shape.sliding_attention;
  if (file.has_key("rope.freq_base_swa")) {
    model.sliding_rope_frequencies =
        plain_frequencies(file.real("rope.freq_base_swa"), sliding.rope_size / 2);
    return;
  }
  file.require(sliding.rope_size == model.shape.attention.rope_size,
               "its sliding layers have their own RoPE size, but no rope.freq_base_swa");
  model.sliding_rope_frequencies = model.rope_frequencies;
  sliding.rope_gain = model.shape.attention.rope_gain;
}

}  // namespace

void read_rope(const model_reader& file, int wanted_context) {
  model_description& model = file.model();
  const int pairs = model.shape.attention.rope_size / 2;
  const float base = file.real("rope.freq_base", 10000);
  file.require(base > 1, "rope.freq_base is not above 1");
  const std::vector<float> divisors =
      file.has("rope_freqs") ? file.read_floats("rope_freqs", pairs) : std::vector<float>(pairs, 1);
  model.rope_frequencies = plain_frequencies(base, pairs);
  for (int i = 0; i < pairs; ++i) model.rope_frequencies[i] /= divisors[i];

  const int length = file.count("context_length", 1, 1 << 24);
  const std::string_view scaling = file.text("rope.scaling.type");
  const bool scaled = !scaling.empty() && scaling != "none";
  model.trained_length = length;
  const int by_default = only_embeds(model) ? default_embedding_context : default_context;
  model.context = wanted_context > 0 ? wanted_context : std::min(length, by_default);
  const int longest = scaled || pairs == 0 ? length : max_yarn_factor * length;
  if (model.context > longest)
    fail<usage_error>("this model cannot reach a context of {}; set {} to {} or less", model.context,
                      option_name("max_context"), longest);

  if (scaling == "linear") {
    for (float& frequency : model.rope_frequencies) frequency /= file.real("rope.scaling.factor");
  } else if (scaled) {
    file.require(scaling == "yarn", "its RoPE scaling is neither linear nor YaRN");
    apply_yarn(model, base, file.count("rope.scaling.original_context_length", 1, length, length),
               file.real("rope.scaling.factor"), file.layout().yarn_truncate);
  } else if (model.is_stretched()) {
    apply_yarn(model, base, length, static_cast<double>(model.context) / length, file.layout().yarn_truncate);
    model.warnings.push_back(
        fmt::format("the context is past the trained {}, so rope is stretched by YaRN", length));
  }
  if (model.shape.sliding_attention.window > 0) read_sliding_rope(file);
}

}  // namespace strata::detail

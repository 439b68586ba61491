#include "strata/moe/expert_usage.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace strata::detail {
namespace {

/// What is left of each memory after one token, and what one use adds to it.
constexpr std::array<float, 4> keep{0.7F, 0.96F, 0.997F, 0.99995F};
constexpr std::array<float, 4> gain{0.06F, 0.02F, 0.001F, 1};

/// A logit counts by the square of how far it lies from the row's mean towards the weakest pick, up to this.
constexpr float furthest_favour = 1.2F;

/// Keeps the memories from fading into denormals, which are slow.
constexpr float least_score = 1e-12F;

}  // namespace

expert_usage::expert_usage(int experts) : total_(experts), selections_(experts), favour_(experts) {
  memories_.fill(total_);
}

void expert_usage::add_favour(std::span<const std::int32_t> selections, std::span<const float> logits,
                              const weights& weight) {
  const float mean = std::reduce(logits.begin(), logits.end()) / static_cast<float>(logits.size());
  float weakest = std::numeric_limits<float>::infinity();
  for (const std::int32_t selection : selections) weakest = std::min(weakest, logits[expert_of(selection)]);
  const float scale = 1 / std::max(weakest - mean, std::numeric_limits<float>::epsilon());
  // In this order of arguments, a logit that is not a number counts as nothing.
  for (std::size_t expert = 0; expert < logits.size(); ++expert)
    favour_[expert] = std::min(std::max(0.0F, (logits[expert] - mean) * scale), furthest_favour);
  for (std::size_t memory = 0; memory < memories_.size(); ++memory)
    std::ranges::transform(
        memories_[memory], favour_, memories_[memory].begin(),
        [by = weight[memory]](float usage, float favour) { return usage + by * favour * favour; });
}

void expert_usage::observe(std::span<const std::int32_t> selections, int per_row,
                           std::span<const float> logits) {
  const auto age = [](weights& each) {
    for (std::size_t i = 0; i < each.size(); ++i) each[i] = each[i] * keep[i] + least_score;
  };
  const auto fade = [](std::vector<float>& values, float by) {
    for (float& value : values) value = value * by + least_score;
  };
  const std::size_t rows = selections.size() / per_row;
  weights left{1, 1, 1, 1};
  for (std::size_t row = 0; row < rows; ++row) age(left);
  for (std::size_t memory = 0; memory < memories_.size(); ++memory) fade(memories_[memory], left[memory]);
  fade(selections_, left[3]);

  weights weight = gain;
  float tokens = tokens_ * left[3];
  for (std::size_t row = rows; row-- > 0; age(weight)) {
    const std::span selected = selections.subspan(row * per_row, per_row);
    if (!logits.empty()) add_favour(selected, logits.subspan(row * total_.size(), total_.size()), weight);
    for (const std::int32_t selection : selected) {
      selections_[expert_of(selection)] += weight[3];
      for (std::size_t memory = 0; memory < memories_.size() && logits.empty(); ++memory)
        memories_[memory][expert_of(selection)] += weight[memory];
    }
    tokens += weight[3];
  }
  add_up();
  count_tokens(tokens);
}

void expert_usage::add_up() {
  for (std::size_t expert = 0; expert < total_.size(); ++expert)
    total_[expert] = memories_[0][expert] + memories_[1][expert] + memories_[2][expert];
}

void expert_usage::count_tokens(float tokens) {
  tokens_ = tokens;
  per_token_ = tokens >= 1 ? 1 / tokens : 0;
}

layer_profile expert_usage::profile() const {
  layer_profile now{tokens_};
  for (int expert = 0; expert < std::ssize(selections_); ++expert) now.frequency.push_back(frequency(expert));
  return now;
}

void expert_usage::recall(std::span<const float> earlier) {
  for (std::size_t expert = 0; expert < total_.size(); ++expert) {
    // It comes from a file.
    const float usage = earlier[expert] >= 0 && earlier[expert] < 2 ? earlier[expert] : 0;
    memories_[0][expert] = 0;
    memories_[1][expert] = usage / 2;
    memories_[2][expert] = usage / 3;
  }
  add_up();
}

void expert_usage::resume(const layer_profile& earlier) {
  count_tokens(std::min(earlier.tokens, 1 / (1 - keep[3])));
  for (std::size_t expert = 0; expert < total_.size(); ++expert) {
    memories_[2][expert] = earlier.frequency[expert] * gain[2] / (1 - keep[2]);
    selections_[expert] = earlier.frequency[expert] * tokens_;
  }
  add_up();
}

}  // namespace strata::detail

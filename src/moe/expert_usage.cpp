#include "strata/moe/expert_usage.hpp"

#include <algorithm>
#include <limits>
#include <numeric>

namespace strata::detail {
namespace {

/// The built-in eviction score is the sum of three moving averages of an expert's use, over about 3, 25 and
/// 330 tokens. For each of them, and for the long-run selection count: the decay per token, and what one
/// selection adds.
constexpr std::array<float, 4> decay{0.7F, 0.96F, 0.997F, 0.99995F};
constexpr std::array<float, 4> gain{0.06F, 0.02F, 0.001F, 1};

/// An expert's affinity measures how nearly a token selected it. It is 0 if its router logit is at the
/// token's mean logit and 1 at the logit of its weakest selected expert, and is capped at this value. The
/// averages gain its square.
constexpr float most_affinity = 1.2F;

/// Added at each decay, so that the averages never become denormals, which are slow.
constexpr float least_score = 1e-12F;

}  // namespace

expert_usage::expert_usage(int experts) : total_(experts), selections_(experts), affinity_(experts) {
  averages_.fill(total_);
}

void expert_usage::add_affinity(std::span<const std::int32_t> selections, std::span<const float> logits,
                                const weights& weight) {
  const float mean = std::reduce(logits.begin(), logits.end()) / static_cast<float>(logits.size());
  float weakest = std::numeric_limits<float>::infinity();
  for (const std::int32_t selection : selections) weakest = std::min(weakest, logits[expert_of(selection)]);
  const float scale = 1 / std::max(weakest - mean, std::numeric_limits<float>::epsilon());
  // With the arguments of `max` in this order, a NaN logit gives an affinity of zero.
  for (std::size_t expert = 0; expert < logits.size(); ++expert)
    affinity_[expert] = std::min(std::max(0.0F, (logits[expert] - mean) * scale), most_affinity);
  for (std::size_t horizon = 0; horizon < averages_.size(); ++horizon)
    std::ranges::transform(
        averages_[horizon], affinity_, averages_[horizon].begin(),
        [by = weight[horizon]](float usage, float affinity) { return usage + by * affinity * affinity; });
}

void expert_usage::observe(std::span<const std::int32_t> selections, int top_k,
                           std::span<const float> logits) {
  const auto age = [](weights& each) {
    for (std::size_t i = 0; i < each.size(); ++i) each[i] = each[i] * decay[i] + least_score;
  };
  const auto fade = [](std::vector<float>& values, float by) {
    for (float& value : values) value = value * by + least_score;
  };
  const std::size_t rows = selections.size() / top_k;
  weights left{1, 1, 1, 1};
  for (std::size_t row = 0; row < rows; ++row) age(left);
  for (std::size_t horizon = 0; horizon < averages_.size(); ++horizon)
    fade(averages_[horizon], left[horizon]);
  fade(selections_, left[3]);

  weights weight = gain;
  float tokens = tokens_ * left[3];
  for (std::size_t row = rows; row-- > 0; age(weight)) {
    const std::span selected = selections.subspan(row * top_k, top_k);
    if (!logits.empty()) add_affinity(selected, logits.subspan(row * total_.size(), total_.size()), weight);
    for (const std::int32_t selection : selected) {
      selections_[expert_of(selection)] += weight[3];
      for (std::size_t horizon = 0; horizon < averages_.size() && logits.empty(); ++horizon)
        averages_[horizon][expert_of(selection)] += weight[horizon];
    }
    tokens += weight[3];
  }
  add_up();
  count_tokens(tokens);
}

void expert_usage::add_up() {
  for (std::size_t expert = 0; expert < total_.size(); ++expert)
    total_[expert] = averages_[0][expert] + averages_[1][expert] + averages_[2][expert];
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
    // The value may come from a conversation saved on disk, so one that is out of range is ignored.
    const float usage = earlier[expert] >= 0 && earlier[expert] < 2 ? earlier[expert] : 0;
    averages_[0][expert] = 0;
    averages_[1][expert] = usage / 2;
    averages_[2][expert] = usage / 3;
  }
  add_up();
}

void expert_usage::resume(const layer_profile& earlier) {
  count_tokens(std::min(earlier.tokens, 1 / (1 - decay[3])));
  for (std::size_t expert = 0; expert < total_.size(); ++expert) {
    averages_[2][expert] = earlier.frequency[expert] * gain[2] / (1 - decay[2]);
    selections_[expert] = earlier.frequency[expert] * tokens_;
  }
  add_up();
}

}  // namespace strata::detail

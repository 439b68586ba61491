#include "strata/experts/heat.hpp"

#include <algorithm>

namespace strata::detail {
namespace {

/// What is left of each memory after one token, and what one use adds to it.
constexpr std::array<float, 4> keep{0.7F, 0.96F, 0.997F, 0.99995F};
constexpr std::array<float, 4> gain{0.06F, 0.02F, 0.001F, 1};

/// Keeps the memories from fading into denormals, which are slow.
constexpr float floor_heat = 1e-12F;

}  // namespace

expert_heat::expert_heat(int experts) : heat_(experts) {}

void expert_heat::observe(std::span<const std::int32_t> picks, int per_row) {
  const auto fade = [](std::array<float, 4>& parts, const std::array<float, 4>& by) {
    for (int i = 0; i < 4; ++i) parts[i] = parts[i] * by[i] + floor_heat;
  };
  std::array<float, 4> left{1, 1, 1, 1};
  for (std::size_t done = 0; done < picks.size(); done += per_row) fade(left, keep);
  for (std::array<float, 4>& parts : heat_) fade(parts, left);

  std::array<float, 4> weight = gain;
  float tokens = tokens_ * left[3];
  for (std::size_t end = picks.size(); end > 0; end -= per_row) {
    for (const std::int32_t pick : picks.subspan(end - per_row, per_row))
      for (int i = 0; i < 4; ++i) heat_[expert_of(pick)][i] += weight[i];
    tokens += weight[3];
    fade(weight, keep);
  }
  count_tokens(tokens);
}

void expert_heat::count_tokens(float tokens) {
  tokens_ = tokens;
  per_token_ = tokens >= 1 ? 1 / tokens : 0;
}

layer_profile expert_heat::profile() const {
  layer_profile now{tokens_};
  for (int expert = 0; expert < static_cast<int>(heat_.size()); ++expert)
    now.frequency.push_back(frequency(expert));
  return now;
}

void expert_heat::recall(std::span<const float> earlier) {
  for (std::size_t expert = 0; expert < heat_.size(); ++expert) {
    const float heat =
        earlier[expert] >= 0 && earlier[expert] < 2 ? earlier[expert] : 0;  // It comes from a file.
    heat_[expert] = {0, heat / 2, heat / 3, heat_[expert][3]};
  }
}

void expert_heat::resume(const layer_profile& earlier) {
  count_tokens(std::min(earlier.tokens, 1 / (1 - keep[3])));
  for (std::size_t expert = 0; expert < heat_.size(); ++expert) {
    heat_[expert][2] = earlier.frequency[expert] * gain[2] / (1 - keep[2]);
    heat_[expert][3] = earlier.frequency[expert] * tokens_;
  }
}

}  // namespace strata::detail

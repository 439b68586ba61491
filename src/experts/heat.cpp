#include "strata/experts/heat.hpp"

namespace strata::detail {
namespace {

/// What is left of each memory after one token, and what one use adds to it.
constexpr std::array<float, 4> keep{0.7F, 0.96F, 0.997F, 0};
constexpr std::array<float, 4> gain{0.06F, 0.02F, 0.001F, 0};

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

  std::array<float, 4> worth = gain;
  for (std::size_t end = picks.size(); end > 0; end -= per_row) {
    for (const std::int32_t pick : picks.subspan(end - per_row, per_row))
      for (int i = 0; i < 4; ++i) heat_[expert_of(pick)][i] += worth[i];
    fade(worth, keep);
  }
}

}  // namespace strata::detail

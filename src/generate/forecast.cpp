#include "strata/generate/forecast.hpp"

#include <cmath>

namespace strata::detail {

double decode_floor_seconds(const machine_survey& survey, double hit_rate) {
  const auto& [model, plan, rates] = survey;
  double routed = 0;
  for (int bank = 0; bank < model.trunk_banks(); ++bank)
    routed += static_cast<double>(model.experts[bank].shape.packed_bytes()) * model.shape.experts.picks;
  return (static_cast<double>(plan.dense_bytes) + routed * hit_rate) / rates.device +
         routed * (1 - hit_rate) / (rates.link + rates.host);
}

double expected_hit_rate(const memory_plan& plan) {
  if (plan.experts == 0) return 1;
  // Through 67% for an eighth of the experts, and 81% for a quarter.
  const double cached = static_cast<double>(plan.slots) / plan.experts;
  return 1 - (1 - cached) / (1 + 14 * cached);
}

}  // namespace strata::detail

#include "strata/generate/forecast.hpp"

#include "strata/generate/layer_split.hpp"

namespace strata::detail {

double decode_floor_seconds(const machine_survey& survey, double hit_rate) {
  const auto& [plan, rates] = survey;
  const model_description& model = plan.model;
  double routed = 0;
  for (int bank = 0; bank < model.trunk_banks(); ++bank)
    routed += static_cast<double>(model.experts[bank].shape.packed_bytes()) * model.shape.experts.picks;
  return (static_cast<double>(plan.dense_bytes) + routed * hit_rate) / rates.device +
         routed * (1 - hit_rate) / (rates.link + rates.host);
}

double expected_hit_rate(const memory_plan& plan) {
  return plan.experts == 0 ? 1 : expected_hit_rate(static_cast<double>(plan.slots) / plan.experts);
}

}  // namespace strata::detail

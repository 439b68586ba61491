#include "strata/runtime/plan/speed_model.hpp"

#include "strata/runtime/plan/layer_split.hpp"

namespace strata::detail {

double decode_floor_seconds(const machine_survey& survey, double hit_rate) {
  const auto& [plan, rates] = survey;
  const model_description& model = plan.model;
  double routed = 0;
  for (int moe_layer = 0; moe_layer < model.trunk_moe_layers(); ++moe_layer)
    routed += static_cast<double>(model.experts[moe_layer].shape.packed_bytes()) * model.shape.experts.top_k;
  return (static_cast<double>(plan.dense_bytes) + routed * hit_rate) / rates.device +
         routed * (1 - hit_rate) / (rates.pcie + rates.host);
}

double expected_hit_rate(const memory_plan& plan) {
  return plan.experts == 0 ? 1 : expected_hit_rate(static_cast<double>(plan.slots) / plan.experts);
}

}  // namespace strata::detail

// Qwen3-Next. It differs from Qwen3.5 MoE in the order of the delta net's value heads.

#include "built_in.hpp"

namespace strata::detail {

model_layout qwen3next_layout(const model_keys& keys) {
  model_layout layout = qwen35moe_layout(keys);
  layout.delta_heads_grouped = true;
  return layout;
}

}  // namespace strata::detail

// Qwen3.5 with an MoE layer in place of each feed-forward.

#include "built_in.hpp"

namespace strata::detail {

model_layout qwen35moe_layout(const model_keys& keys) {
  model_layout layout = qwen35_layout(keys);
  layout.moe = true;
  return layout;
}

}  // namespace strata::detail

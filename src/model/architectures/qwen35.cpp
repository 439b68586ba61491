// Dense Qwen3.5: a hybrid of gated delta nets and gated attention.

#include "built_in.hpp"

namespace strata::detail {

model_layout qwen35_layout(const model_keys& /*keys*/) {
  return {.gated_attention = true, .delta_net = true, .tensors = {{"post_attention_norm", {"ffn_norm"}}}};
}

}  // namespace strata::detail

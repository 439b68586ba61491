// OpenAI's gpt-oss: MoE layers with biases everywhere, attention sinks, and a sliding window in every other
// layer.

#include "built_in.hpp"

namespace strata::detail {

model_layout gpt_oss_layout(const model_keys& keys) {
  return {.moe = true,
          .tensors = {{"post_attention_norm", {"ffn_norm"}}},
          .activation = glu::clamped_swiglu,
          .biases = true,
          .full_attention_period = 2,
          .attention_sinks = true,
          // Older files lack the key, and the model was trained without the rounding.
          .yarn_truncate = keys.flag("rope.scaling.yarn_truncate", false)};
}

}  // namespace strata::detail

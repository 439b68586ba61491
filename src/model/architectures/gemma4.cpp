// Google's Gemma 4: norms before and after each sub-layer, a sliding window in most layers, and a dense
// feed-forward beside the experts.

#include <cmath>

#include "built_in.hpp"
#include "strata/core/ids.hpp"

namespace strata::detail {

model_layout gemma4_layout(const model_keys& keys) {
  const bool moe = keys.integer("expert_count", 0, max_experts, 0) > 0;
  return {.moe = moe,
          .embedding_scale = std::sqrt(keys.real("embedding_length", 1)),
          .activation = glu::geglu,
          .full_attention_period = 6,
          .attention_scale = 1,
          .value_norm = true,
          .keys_as_values = true,
          .post_norms = true,
          .parallel_feed_forward = moe,
          .logit_cap = keys.real("final_logit_softcapping", 0)};
}

}  // namespace strata::detail

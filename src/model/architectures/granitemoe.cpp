// Granite MoE: Llama with multipliers on the embeddings, the sub-layers' outputs and the logits.

#include "built_in.hpp"

namespace strata::detail {

model_layout granitemoe_layout(const model_keys& keys) {
  model_layout layout = llama_layout(keys);
  layout.embedding_scale = keys.real("embedding_scale", 1);
  layout.residual_scale = keys.real("residual_scale", 1);
  layout.logit_scale = 1 / keys.real("logit_scale", 1);  // Granite divides the logits by this key.
  return layout;
}

}  // namespace strata::detail

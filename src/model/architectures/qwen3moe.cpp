// Qwen3 with an MoE layer in place of each feed-forward.

#include "built_in.hpp"

namespace strata::detail {

model_layout qwen3moe_layout(const model_keys& /*keys*/) { return {.moe = true}; }

}  // namespace strata::detail

// Llama and its relatives. A file with an `expert_count` above zero is a Mixtral-style MoE model.

#include "built_in.hpp"
#include "strata/core/ids.hpp"

namespace strata::detail {

model_layout llama_layout(const model_keys& keys) {
  return {.moe = keys.integer("expert_count", 0, max_experts, 0) > 0, .rope_adjacent_pairs = true};
}

}  // namespace strata::detail

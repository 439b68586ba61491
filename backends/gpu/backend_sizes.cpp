#include <algorithm>

#include "gpu/backend.hpp"
#include "gpu/ledger.hpp"

namespace strata::detail::gpu {

std::size_t backend::workspace_bytes(const model_shape& shape, pass kind, int rows, int context) {
  const auto greatest = [&](auto... families) { return std::max({families(shape, kind, rows, context)...}); };
  const std::size_t products = kind == pass::decode ? greatest(project_decode_workspace, mix_decode_workspace)
                                                    : greatest(project_prompt_workspace, mix_prompt_workspace,
                                                               grouped_experts_workspace);
  return aligned(
      std::max(products, greatest(attention_workspace, delta_workspace, ngram_workspace, rank_workspace)));
}

std::size_t backend::ledger_bytes(const expert_shape& shape) {
  return sizeof(decode_ledger) + aligned(experts_scratch_bytes(shape));
}

}  // namespace strata::detail::gpu

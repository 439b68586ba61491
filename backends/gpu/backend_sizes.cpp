#include <algorithm>

#include "gpu/backend.hpp"
#include "gpu/moe_work_list.hpp"

namespace strata::detail::gpu {

std::size_t backend::workspace_bytes(const model_shape& shape, pass kind, int rows, int context) {
  const auto greatest = [&](auto... families) { return std::max({families(shape, kind, rows, context)...}); };
  const std::size_t matmuls = kind == pass::decode
                                  ? greatest(project_decode_workspace, hyper_connection_decode_workspace)
                                  : greatest(project_prefill_workspace, hyper_connection_prefill_workspace,
                                             grouped_experts_workspace);
  return aligned(std::max(matmuls, greatest(project_heads_workspace, attention_workspace, delta_workspace,
                                            ngram_workspace, top_k_workspace)));
}

std::size_t backend::work_list_bytes(const expert_shape& shape) {
  return sizeof(moe_work_list) + aligned(experts_scratch_bytes(shape));
}

}  // namespace strata::detail::gpu

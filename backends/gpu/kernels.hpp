#pragma once

// The host functions that launch the kernels. Each only adds launches to a stream, so that it can be captured
// in a graph. The operations' structs state the contracts.
//
// A `_workspace` function returns the scratch bytes that its kernels need for `rows` tokens at positions
// below `context`. The back end allocates their maximum, not their sum, so an operation that calls another
// must count the other's scratch in its own and hand that part on.

#include "gpu/stream.hpp"
#include "strata/backend/expert_operations.hpp"
#include "strata/backend/tower_operations.hpp"
#include "strata/routing/exact.hpp"

namespace strata::detail::gpu {

/// Tells the kernel that computes a `residual_update`'s values to add them to the residual as well, which
/// saves a launch. With `streams` at zero, nothing is added.
struct fused_add {
  static constexpr int most_streams = 4;

  float* residual = nullptr;
  const float* weights = nullptr;
  float scale = 1;
  int streams = 0;
};

/// How the outputs of a gate and an up matrix are joined (gating.hpp). If they have biases or scales, each
/// row is a selection, and gets those of its expert in `selections`.
struct gating {
  glu_shape activation{};
  expert_biases biases{};
  const std::int32_t* selections = nullptr;

  static gating of(const routed_layer& layer) {
    return {layer.shape.activation, layer.biases, layer.selections};
  }
  bool is_general() const { return activation != glu_shape{} || biases.any(); }
};

/// Applies the scales and biases, which the matmuls of both passes leave out.
void add_biases(const stream& on, const window& rows, const project_op& op);

// Matmuls in decode (GEMV). They are run through decode/fuser.hpp, which first adds a hyper-connection's
// pending update.
void project_decode(const stream& on, const window& rows, const project_op& op);
void hyper_connection_decode(const stream& on, const window& rows, const hyper_connection_op& op);
std::size_t project_decode_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t hyper_connection_decode_workspace(const model_shape& shape, pass kind, int rows, int context);
/// The scratch bytes that the expert kernels need, which follow a `moe_work_list`.
std::size_t experts_scratch_bytes(const expert_shape& shape);

// Matmuls in prefill (GEMM).
void project_prefill(const stream& on, const window& rows, const project_op& op);
void hyper_connection_prefill(const stream& on, const window& rows, const hyper_connection_op& op);
void run(const stream& on, const window& rows, const grouped_experts_op& op);
std::size_t project_prefill_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t hyper_connection_prefill_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t grouped_experts_workspace(const model_shape& shape, pass kind, int rows, int context);

// Matmuls with a matrix for each head, in both passes.
void run(const stream& on, const window& rows, const project_heads_op& op);
std::size_t project_heads_workspace(const model_shape& shape, pass kind, int rows, int context);

// The token mixers, and the n-gram embedding.
void run(const stream& on, const window& rows, const attention_op& op);
void run(const stream& on, const window& rows, const delta_op& op);
void run(const stream& on, const window& rows, const ngram_op& op);
std::size_t attention_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t delta_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t ngram_workspace(const model_shape& shape, pass kind, int rows, int context);

// The embedding, the residual and its norms, and top-k of the logits.
void run(const stream& on, const window& rows, const embed_op& op);
void run(const stream& on, const window& rows, const add_residual_op& op);
void run(const stream& on, const window& rows, const norm_op& op);
/// Runs both in one launch. `add` must have post norms, and `op` must read the same rows of the same
/// residual.
void add_and_norm(const stream& on, const window& rows, const add_residual_op& add, const norm_op& op);
void run(const stream& on, const window& rows, const sinkhorn_connection_op& op);
void run(const stream& on, const window& rows, const draft_input_op& op);
void run(const stream& on, const window& rows, const shortlist_op& op);
void run(const stream& on, const window& rows, const top_k_op& op);
std::size_t top_k_workspace(const model_shape& shape, pass kind, int rows, int context);

// The vision tower, whose workspace is its own.
void run(const stream& on, const window& rows, const tower_input_op& op);
void run(const stream& on, const window& rows, const tower_block_op& op);
void run(const stream& on, const window& rows, const tower_output_op& op);
std::size_t tower_workspace(const tower_shape& shape, int patches);

// A MoE layer's other steps. router.cuh defines `route`, and router.cu instantiates it for `routing::exact`
// and `routing::tunable`. For any other policy, CMake's `strata_routing_kernel` generates such a unit.
template <routing_policy Routing>
void route(const stream& on, const window& rows, const routed_layer& layer, const Routing& policy);
void run(const stream& on, const window& rows, const fetch_op& op);
void combine(const stream& on, const window& rows, const combine_op& op, const fused_add& residual_add = {});

// Copying and clearing by kernels, so that a captured graph is a single chain of kernel nodes.
void copy_by_kernel(const stream& on, void* to, const void* from, std::size_t bytes);
void clear_by_kernel(const stream& on, void* to, std::size_t bytes);

}  // namespace strata::detail::gpu

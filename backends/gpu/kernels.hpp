#pragma once

// The host's entry points to the kernels. Each adds launches to a stream and does nothing else, so that it
// can be recorded. The operations' structs state the contracts.
//
// A `_workspace` function gives the bytes that its family needs for so many rows, with positions below the
// context. The back end takes their maximum, so an operation that calls another carves the workspace for it.

#include "gpu/stream.hpp"
#include "strata/backend/expert_operations.hpp"
#include "strata/routing/exact.hpp"

namespace strata::detail::gpu {

/// Has the kernel that makes the values of a `residual_update` pay it too. With no streams it does not.
struct fused_add {
  static constexpr int most_streams = 4;

  float* residual = nullptr;
  const float* weights = nullptr;
  float scale = 1;
  int streams = 0;
};

// Products in a decode window. They are run through decode/fuser.hpp, which pays the mixer's update first.
void project_decode(const stream& on, const window& rows, const project_op& op);
void hyper_connection_decode(const stream& on, const window& rows, const hyper_connection_op& op);
std::size_t project_decode_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t hyper_connection_decode_workspace(const model_shape& shape, pass kind, int rows, int context);
/// The room after a `moe_work_list`.
std::size_t experts_scratch_bytes(const expert_shape& shape);

// Products in a prompt.
void project_prefill(const stream& on, const window& rows, const project_op& op);
void hyper_connection_prefill(const stream& on, const window& rows, const hyper_connection_op& op);
void run(const stream& on, const window& rows, const grouped_experts_op& op);
std::size_t project_prefill_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t hyper_connection_prefill_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t grouped_experts_workspace(const model_shape& shape, pass kind, int rows, int context);

// Mixers.
void run(const stream& on, const window& rows, const attention_op& op);
void run(const stream& on, const window& rows, const delta_op& op);
void run(const stream& on, const window& rows, const ngram_op& op);
std::size_t attention_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t delta_workspace(const model_shape& shape, pass kind, int rows, int context);
std::size_t ngram_workspace(const model_shape& shape, pass kind, int rows, int context);

// The residual, and the two ends of a model.
void run(const stream& on, const window& rows, const embed_op& op);
void run(const stream& on, const window& rows, const add_residual_op& op);
void run(const stream& on, const window& rows, const norm_op& op);
void run(const stream& on, const window& rows, const draft_input_op& op);
void run(const stream& on, const window& rows, const top_k_op& op);
std::size_t top_k_workspace(const model_shape& shape, pass kind, int rows, int context);

// The steps around the experts. router.cuh defines `route`, and router.cu instantiates it for
// `routing::exact` and `routing::tunable`. Any other policy needs a unit like that of its own.
template <routing_policy Routing>
void route(const stream& on, const window& rows, const routed_layer& layer, const Routing& policy);
void run(const stream& on, const window& rows, const fetch_op& op);
void combine(const stream& on, const window& rows, const combine_op& op, const fused_add& residual_add = {});

// Copying and clearing as kernels, which keep a recording one straight line of them.
void copy_by_kernel(const stream& on, void* to, const void* from, std::size_t bytes);
void clear_by_kernel(const stream& on, void* to, std::size_t bytes);

}  // namespace strata::detail::gpu

#pragma once

#include <vector>

#include "cpu/matmul.hpp"
#include "cpu/router.hpp"
#include "cpu/thread_pool.hpp"
#include "strata/backend/concept.hpp"

namespace strata::detail::cpu {

/// Attention divides each query's positions into this many splits.
inline constexpr int attention_splits = 16;

/// How many head-sized vectors attention keeps in the workspace for each query: itself and, in decode, its
/// splits.
constexpr int attention_copies(pass kind) { return kind == pass::decode ? 1 + attention_splits : 1; }

/// The CPU back end. Every call finishes its work before it returns, so its queues are always empty.
class backend {
 public:
  explicit backend(const backend_options& options);

  device_info info() const;

  static memory allocate(std::size_t bytes);
  static memory allocate_pinned(std::size_t bytes) { return allocate(bytes); }
  static memory pin(std::byte* pages, std::size_t /*bytes*/) { return {memory{}, pages}; }

  static std::size_t workspace_bytes(const model_shape& shape, pass kind, int rows, int context);
  static std::size_t work_list_bytes(const expert_shape& shape);
  static std::size_t matrix_bytes(const matrix& weights) { return matmuls::matrix_bytes(weights); }
  void load_matrix(const matrix& weights, const std::byte* from) { matmuls_.load_matrix(weights, from); }

  void upload(void* to, const void* from, std::size_t bytes);
  void download(void* to, const void* from, std::size_t bytes) { upload(to, from, bytes); }
  static void copy(queue in, void* to, const void* from, std::size_t bytes);
  static void clear(void* to, std::size_t bytes);
  static fence mark(queue /*in*/) { return {}; }
  static bool reached(fence /*point*/) { return true; }
  static void wait(fence /*point*/) {}
  static void hold(queue /*in*/, fence /*point*/) {}

  void run(const window& rows, const embed_op& op);
  void run(const window& rows, const project_op& op) { matmuls_.project(rows.rows, op); }
  void run(const window& rows, const project_heads_op& op) { matmuls_.project(rows.rows, op); }
  void run(const window& rows, const add_residual_op& op);
  void run(const window& rows, const norm_op& op);
  void run(const window& rows, const hyper_connection_op& op);
  void run(const window& rows, const sinkhorn_connection_op& op);
  void run(const window& rows, const ngram_op& op);
  void run(const window& rows, const delta_op& op);
  void run(const window& rows, const attention_op& op);
  void run(const window& rows, const draft_input_op& op);
  void run(const window& rows, const top_k_op& op);
  void run(const window& rows, const shortlist_op& op);

  static std::size_t tower_workspace_bytes(const tower_shape& shape, int patches);
  void run(const window& rows, const tower_input_op& op);
  void run(const window& rows, const tower_block_op& op);
  void run(const window& rows, const tower_output_op& op);

  template <routing_policy Routing>
  void route(const window& rows, const routed_layer& layer, const Routing& policy) {
    if (rows.kind == pass::prefill) {
      pool_.for_each(rows.rows, [&](int row) { route_row(layer, row, nullptr, routing::exact{}); });
      return;
    }
    for (int row = 0; row < rows.rows; ++row) route_row(layer, row, layer.residency, policy);
    skip_misses(layer, rows.rows, policy);
    post(rows, layer);
  }
  void run(const window& rows, const experts_op& op);
  static void run(const window& rows, const fetch_op& op);
  void run(const window& rows, const grouped_experts_op& op);
  void run(const window& rows, const combine_op& op);

  void run_on_host(const host_experts_op& op, const std::function<void()>& meanwhile = {}) {
    matmuls_.run_experts(op, meanwhile);
  }
  void for_each(int count, const std::function<void(int)>& task) { pool_.for_each(count, task); }

 private:
  static void post(const window& rows, const routed_layer& layer);

  const kernel_set& kernels() const { return matmuls_.kernels(); }

  std::shared_ptr<thread_pool> threads_;
  thread_pool& pool_;
  matmuls matmuls_;
};

}  // namespace strata::detail::cpu

namespace strata::backends {

/// The CPU back end, for `engine`. Only the members that the back-end concepts require are supported.
using cpu = detail::cpu::backend;

}  // namespace strata::backends

#pragma once

#include <optional>

#include "gpu/decode/fuser.hpp"
#include "gpu/kernels.hpp"
#include "gpu/pinned_relay.hpp"
#include "gpu/profiler.hpp"
#include "gpu/work_queue.hpp"

namespace strata::detail::gpu {

/// The GPU back end: one GPU, plus a CPU back end for the work on the host. It is a `vision_backend`, a
/// `dividing_backend`, a `profiling_backend` and, unless its vendor defines STRATA_SEGMENTED_STEPS, a
/// `graph_backend`.
class backend {
 public:
  static constexpr bool divides_experts = true;

  explicit backend(const backend_options& options);
  backend(const backend&) = delete;
  backend& operator=(const backend&) = delete;
  ~backend();

  device_info info() const;

  /// Kernels may read up to `device_alignment` bytes past the end of their weights, so every allocation is
  /// padded by that much.
  memory allocate(std::size_t bytes);
  memory allocate_pinned(std::size_t bytes) const;
  memory pin(std::byte* pages, std::size_t bytes) const;

  static std::size_t workspace_bytes(const model_shape& shape, pass kind, int rows, int context);
  static std::size_t work_list_bytes(const expert_shape& shape);
  static std::size_t matrix_bytes(const matrix& weights) {
    return aligned(weights.row_bytes() * weights.rows);
  }
  void load_matrix(const matrix& weights, const std::byte* from);

  void upload(void* to, const void* from, std::size_t bytes);
  void download(void* to, const void* from, std::size_t bytes);
  void copy(queue in, void* to, const void* from, std::size_t bytes);
  void clear(void* to, std::size_t bytes);
  fence mark(queue in);
  bool reached(fence point) { return queue_of(point.in).reached(point.serial); }
  void wait(fence point) { queue_of(point.in).wait(point.serial); }
  void hold(queue in, fence point);

  void run(const window& rows, const embed_op& op) { run_as("embed", rows, op); }
  void run(const window& rows, const project_op& op);
  void run(const window& rows, const project_heads_op& op) { run_as("project heads", rows, op); }
  void run(const window& rows, const add_residual_op& op);
  void run(const window& rows, const norm_op& op);
  void run(const window& rows, const hyper_connection_op& op);
  void run(const window& rows, const sinkhorn_connection_op& op) { run_as("Sinkhorn connection", rows, op); }
  void run(const window& rows, const ngram_op& op) { run_as("ngram", rows, op); }
  void run(const window& rows, const delta_op& op) { run_as("delta", rows, op); }
  void run(const window& rows, const attention_op& op) { run_as("attention", rows, op); }
  void run(const window& rows, const draft_input_op& op) { run_as("draft input", rows, op); }
  void run(const window& rows, const top_k_op& op) { run_as("top-k", rows, op); }
  void run(const window& rows, const shortlist_op& op) { run_as("shortlist", rows, op); }

  static std::size_t tower_workspace_bytes(const tower_shape& shape, int patches) {
    return tower_workspace(shape, patches);
  }
  void run(const window& rows, const tower_input_op& op) { run_as("tower input", rows, op); }
  void run(const window& rows, const tower_block_op& op) { run_as("tower block", rows, op); }
  void run(const window& rows, const tower_output_op& op) { run_as("tower output", rows, op); }

  template <routing_policy Routing>
  void route(const window& rows, const routed_layer& layer, const Routing& policy) {
    if (rows.kind == pass::prefill) return enqueue("route", gpu::route<Routing>, rows, layer, policy);
    enqueue_fused("route", [&](const stream& on) {
      fuser_.before_routing(on, rows, layer);
      gpu::route(on, rows, layer, policy);
    });
  }
  void run(const window& rows, const experts_op& op);
  void run(const window& rows, const fetch_op& op);
  void run(const window& rows, const grouped_experts_op& op) { run_as("grouped experts", rows, op); }
  void run(const window& rows, const combine_op& op);

  void run_on_host(const host_experts_op& op, const std::function<void()>& meanwhile = {});
  void for_each(int count, const std::function<void(int)>& task);

#ifndef STRATA_SEGMENTED_STEPS
  /// A captured CUDA graph. Copies of this struct share it.
  struct graph {
    vendor::handle executable;
  };

  /// Calls `work`, which may use `run`, `route`, `clear` and `copy` in the compute queue, and captures those
  /// calls in a graph instead of running them.
  graph capture(const std::function<void()>& work);
  void replay(const graph& work);
#endif

  /// Times the compute queue's operations between these two calls. A replay counts as one.
  void start_profile() { profiler_.emplace(); }
  profile finish_profile();

  /// The compute stream, for launching kernels directly. Any operation that the fuser held back is launched
  /// first.
  const stream& compute_stream();

 private:
  work_queue& queue_of(queue in);
  void refuse_if_capturing(std::string_view call) const;

  /// Queues work that goes through the fuser, which may hold an operation back to fuse it with the next.
  /// While profiling, each operation is launched at once, so that it can be timed.
  template <class Work>
  void enqueue_fused(std::string_view name, const Work& work) {
    const stream& on = queue_of(queue::compute).on();
    const bool timed = profiler_ && !is_capturing_;
    if (timed) profiler_->begin(on, name);
    work(on);
    has_unflushed_work_ = true;
    if (timed) profiler_->end(compute_stream());
  }

  template <class Entry, class... Arguments>
  void enqueue(std::string_view name, Entry entry, const Arguments&... arguments) {
    enqueue_fused(name, [&](const stream& on) {
      fuser_.flush(on);
      entry(on, arguments...);
    });
  }

  template <class Operation>
  void run_as(std::string_view name, const window& rows, const Operation& op) {
    enqueue<void (*)(const stream&, const window&, const Operation&)>(name, gpu::run, rows, op);
  }

  int device_;
  vendor::card card_;
  work_queue compute_;
  work_queue transfer_;
  std::unique_ptr<cpu::backend> host_;
  pinned_relay relay_;
  decode::fuser fuser_;
  std::optional<profiler> profiler_;
  bool is_capturing_ = false;
  bool has_unflushed_work_ = false;  ///< The driver may not have submitted all of the compute queue yet.
};

}  // namespace strata::detail::gpu

namespace strata::backends {

/// The GPU back end, for `engine`. Only the members that the back-end concepts require are supported.
using gpu = detail::gpu::backend;

}  // namespace strata::backends

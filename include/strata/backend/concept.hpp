#pragma once

// The concept of a back end: one device that holds memory and runs the operations of operations.hpp and
// expert_operations.hpp. `strata::backend_api`, at the end, has the public names for writing one, and
// strata/check_backend.hpp has its conformance suite.

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "strata/backend/expert_operations.hpp"
#include "strata/backend/tower_operations.hpp"
#include "strata/core/instruction_set.hpp"
#include "strata/quant/decode.hpp"
#include "strata/routing/lossy.hpp"

namespace strata::detail {

/// Given in place of a GPU's index, this selects the usable GPU with the most dedicated memory.
inline constexpr int best_card = -1;

/// Bytes of VRAM that are left to the desktop and to other programs.
inline constexpr std::uint64_t display_reserve = std::uint64_t{700} << 20;

struct backend_options {
  int threads = 0;                                ///< Host threads. 0 means one for each physical core.
  instruction_set isa = instruction_set::avx512;  ///< The widest instructions that host kernels may use.
  int device = best_card;
  std::vector<int> cores{};  ///< The logical CPUs for the threads. Empty: all that the process may use.
  /// Lets the back ends of a layer split share one thread pool: the first stores its pool here, and the
  /// others reuse it. It may be null, and is valid only during the constructor.
  std::shared_ptr<void>* shared_threads = nullptr;
};

/// What a back end reports about its device. The engine plans the sizes of all its buffers from this.
struct device_info {
  std::string name;
  bool is_host = false;  ///< The device's memory is the host's RAM, and the three sizes below are zero.
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t overhead_bytes = 0;  ///< VRAM that the driver and the kernels' code take for this process.
  int threads = 0;                   ///< The host threads in use.
  instruction_set isa = instruction_set::scalar;  ///< The instructions that the host kernels use.

  // Further limits under Windows' display drivers, in bytes. Each is unset where there is no such limit.

  /// The free VRAM that can be allocated without being paged out to RAM.
  std::optional<std::uint64_t> vram_budget{};
  /// The RAM that can still be pinned.
  std::optional<std::uint64_t> pin_budget{};
  /// What is left of the system's commit limit, against which VRAM counts as RAM does.
  std::optional<std::uint64_t> commit_left{};
};

/// An allocation, which is freed when the last copy of the pointer is destroyed.
using memory = std::shared_ptr<std::byte>;

/// A back end has two in-order queues, like two CUDA streams: one for kernels, and one for copying experts to
/// the device meanwhile.
enum class queue : int { compute, transfer };

/// A point in a queue, like a CUDA event. A default-constructed fence counts as reached.
struct fence {
  queue in = queue::compute;
  /// Identifies the point within the queue, in any way that the back end likes.
  std::uint64_t serial = 0;
};

template <class B, class Operation>
concept runs_one = requires(B& backend, const window& rows, const Operation& op) { backend.run(rows, op); };

template <class B, class... Operations>
concept runs = (runs_one<B, Operations> && ...);

template <class B, class Routing>
concept routes = requires(B& backend, const window& rows, const routed_layer& layer, const Routing& policy) {
  backend.route(rows, layer, policy);
};

/// One device, and the host's cores beside it. The engine calls nothing but the members below and those of
/// the four optional concepts that follow. It calls from one thread at a time, and failures are thrown as
/// `error`.
///
/// `run`, `route` and `clear` add work to the compute queue, and may return before it is done. They must copy
/// their arguments, though not the data pointed to. A back end may also do all its work at once, as the CPU's
/// does. It may delay submitting work to the device, but not past a `mark` of that queue, a `replay` or
/// `run_on_host`.
///
/// `backends::cpu` and `backends::gpu` satisfy it. Another back end may hold a `backends::cpu` and forward
/// any of these members to it, typically `run_on_host` and `for_each`.
template <class B>
concept backend =
    std::constructible_from<B, const backend_options&> &&
    // `run(window, operation)` for each of these.
    runs<B, embed_op, project_op, project_heads_op, add_residual_op, norm_op, hyper_connection_op,
         sinkhorn_connection_op, ngram_op, delta_op, attention_op, draft_input_op, top_k_op, shortlist_op,
         experts_op, fetch_op, grouped_experts_op, combine_op> &&
    // `route(window, layer, policy)` writes the layer's `selections` and `weights` by the steps
    // of routing/exact.hpp, and then copies the selections to the layer's `expert_mailbox` for
    // the host, if it has one. Prefill ignores the policy and routes exactly. Besides the
    // engine's own policy it must take these two, since any request may ask for `tunable`
    // routing, which combines the built-in lossy policies (routing/lossy.hpp).
    routes<B, routing::exact> && routes<B, routing::tunable> &&
    requires(B& device, void* to, const void* from, std::byte* pages, const std::byte* packed,
             std::size_t bytes, queue in, fence point, const window& rows, const model_shape& shape,
             const matrix& weights, const host_experts_op& on_host, const std::function<void(int)>& task,
             const std::function<void()>& meanwhile) {
      { device.info() } -> std::same_as<device_info>;

      // Both return zeroed memory at a multiple of `device_alignment`. Pinned memory is host
      // RAM that the device reaches at the same address.
      { device.allocate(bytes) } -> std::same_as<memory>;
      { device.allocate_pinned(bytes) } -> std::same_as<memory>;
      // Pins existing host pages until the result is destroyed. The result points to the
      // device's address for them, or is null if they cannot be pinned.
      { device.pin(pages, bytes) } -> std::same_as<memory>;

      // Scratch bytes that suffice for any operation on that many tokens, at positions below
      // `context`.
      { B::workspace_bytes(shape, pass::decode, rows.rows, rows.context) } -> std::same_as<std::size_t>;
      // The size of `routed_layer::work_list`, the scratch that a MoE layer's operations share
      // in decode.
      { B::work_list_bytes(shape.experts) } -> std::same_as<std::size_t>;
      // The device memory that a dense matrix needs. `load_matrix` fills `weights.data` from
      // the tensor's bytes as a GGUF stores them, and returns when done.
      { B::matrix_bytes(weights) } -> std::same_as<std::size_t>;
      device.load_matrix(weights, packed);

      // Blocking copies from and to any host RAM, pinned or not, ordered after the work in the
      // compute queue. The engine takes pointers to these two members, so they must be neither
      // static nor overloaded.
      (device.*&B::upload)(to, from, bytes);
      (device.*&B::download)(to, from, bytes);

      // Queues a copy. Either end may be in device or pinned memory.
      device.copy(in, to, from, bytes);
      // Queues the zeroing of device memory.
      device.clear(to, bytes);
      // Returns a fence that is reached when all the work now in the queue is done.
      { device.mark(in) } -> std::same_as<fence>;
      { device.reached(point) } -> std::same_as<bool>;
      device.wait(point);      // Blocks the calling thread until the fence is reached.
      device.hold(in, point);  // Makes the queue's later work wait for the fence.

      // Work for the host's threads, in which the calling thread takes part. Both return when
      // done. `run_on_host` calls `meanwhile`, unless that is empty, on the calling thread
      // every few microseconds, and `meanwhile` may call neither of the two. `for_each(count,
      // task)` calls `task` once with each index below `count`.
      device.run_on_host(on_host, meanwhile);
      device.for_each(1, task);
    };

/// Optional: a back end that can capture its compute queue once and replay it many times, like a CUDA graph.
/// `capture` calls `work`, and returns what that added to the compute queue instead of running it.
///
/// While a replay runs, the host handles each MoE layer's cache misses through its `expert_mailbox`. So
/// `fetch_op` and `combine_op` must then wait for it on the device, and the replay must finish without any
/// further call into the back end. Without graphs, the host has always answered before it queues those two
/// operations.
template <class B>
concept graph_backend = backend<B> && requires(B& device, const std::function<void()>& work) {
  { device.capture(work) } -> std::copy_constructible;
  device.replay(std::declval<const decltype(device.capture(work))&>());
};

/// Optional: a back end that can see pictures. It runs the operations of tower_operations.hpp, and its
/// attention obeys `segment::rope`. `tower_workspace_bytes` is the scratch that suffices for a picture of
/// that many patches.
template <class B>
concept vision_backend = backend<B> && requires(const tower_shape& shape, int patches) {
  { B::tower_workspace_bytes(shape, patches) } -> std::same_as<std::size_t>;
} && runs<B, tower_input_op, tower_block_op, tower_output_op>;

/// Optional: a back end that can share one expert with the CPU in decode. It obeys `expert_fetch::host_rows`,
/// `experts_op::host_sums` and `host_experts_op::first_rows`.
template <class B>
concept dividing_backend = backend<B> && B::divides_experts;

/// Optional: a back end that can time its operations. `finish_profile` returns the device's seconds for each
/// kind of operation since `start_profile`, the greatest first.
template <class B>
concept profiling_backend = backend<B> && requires(B& device) {
  device.start_profile();
  { device.finish_profile() } -> std::same_as<std::vector<std::pair<std::string, double>>>;
};

}  // namespace strata::detail

/// The supported names for writing a back end of one's own.
namespace strata::backend_api {

// NOLINTBEGIN(misc-unused-using-decls): they are for other programs

// The concepts, and the types in their signatures.
using detail::backend, detail::dividing_backend, detail::graph_backend, detail::profiling_backend,
    detail::vision_backend;
using detail::backend_options, detail::best_card, detail::device_info;
using detail::fence, detail::memory, detail::queue;
using detail::matrix, detail::pass, detail::segment, detail::window;

// The dense operations.
using detail::add_residual_op, detail::hyper_connection_op, detail::norm_op, detail::residual_update;
using detail::attention_op, detail::delta_op, detail::ngram_op;
using detail::best_logits, detail::candidate, detail::shortlist_op, detail::sign_layout, detail::top_k_op;
using detail::draft_input_op, detail::embed_op, detail::project_op, detail::projection;
using detail::extra_norm, detail::glu, detail::glu_shape, detail::post_norms;
using detail::project_heads_op, detail::sinkhorn_connection_op;

// The operations of a MoE layer.
using detail::combine_op, detail::expert_group, detail::experts_op, detail::fetch_op,
    detail::grouped_experts_op;
using detail::expert_biases, detail::expert_fetch, detail::expert_mailbox, detail::step_alarm;
using detail::host_expert, detail::host_experts_op, detail::host_row;
using detail::layer_routing, detail::logits_stride, detail::routed_layer;

// The vision tower's operations, and the positions of a sequence with pictures.
using detail::layer_norm, detail::linear_layer, detail::tower_pass, detail::tower_shape;
using detail::max_tower_head_size, detail::patch_side, detail::patch_values, detail::patches_per_token;
using detail::rope_history, detail::rope_position;
using detail::tower_block_op, detail::tower_input_op, detail::tower_output_op;

// Shapes, weight formats, and the limits that size a kernel's buffers.
using detail::attention_shape, detail::indexer_shape, detail::kv_offload_shape;
using detail::bytes_of, detail::decode_row, detail::weight_format;
using detail::delta_shape, detail::expert_shape, detail::model_shape, detail::ngram_shape,
    detail::stream_shape;
using detail::device_alignment, detail::page_positions, detail::rewritable_positions;
using detail::max_decode_rows, detail::max_head_size, detail::max_experts, detail::max_top_k,
    detail::max_window_rows;

// NOLINTEND(misc-unused-using-decls)

}  // namespace strata::backend_api

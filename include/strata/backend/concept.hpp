#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "strata/backend/expert_operations.hpp"
#include "strata/core/instruction_set.hpp"
#include "strata/routing/exact.hpp"

namespace strata::detail {

/// In place of a card's number: the one with the most memory of its own, of those that can be used.
inline constexpr int best_card = -1;

/// The VRAM that is left to the desktop and to other programs.
inline constexpr std::uint64_t display_reserve = std::uint64_t{700} << 20;

struct backend_options {
  int threads = 0;                                ///< 0: one for each physical core.
  instruction_set isa = instruction_set::avx512;  ///< A cap.
  int device = best_card;
  std::vector<int> cores{};  ///< The logical CPUs for the threads. Empty: all that the process may use.
  /// Back ends that are given the same place share the threads that the first of them starts.
  std::shared_ptr<void>* shared_threads = nullptr;
};

struct device_info {
  std::string name;
  bool is_host = false;  ///< Its memory is the host's RAM, and the three sizes below are zero.
  std::uint64_t total_bytes = 0;
  std::uint64_t free_bytes = 0;
  std::uint64_t overhead_bytes = 0;  ///< What the driver and the kernels have taken for this process.
  int threads = 0;
  instruction_set isa = instruction_set::scalar;

  // What Windows' drivers add. Each is unset where there is no such limit.
  std::optional<std::uint64_t>
      vram_budget{};                          ///< The free VRAM that can be taken without being paged to RAM.
  std::optional<std::uint64_t> pin_budget{};  ///< The RAM that can still be pinned.
  std::optional<std::uint64_t> commit_left{};  ///< The commit charge, to which VRAM counts as RAM does.
};

/// Memory that is given back when the last copy goes.
using memory = std::shared_ptr<std::byte>;

/// A back end works through two queues, each in order.
enum class queue : int { compute, transfer };

/// A point in a queue. A default one has been reached.
struct fence {
  queue in = queue::compute;
  std::uint64_t serial = 0;
};

template <class B, class Operation>
concept runs_one = requires(B& backend, const window& rows, const Operation& op) { backend.run(rows, op); };

template <class B, class... Operations>
concept runs = (runs_one<B, Operations> && ...);

/// One device, and the host's cores beside it. Called from one thread; failures are thrown as `error`.
///
/// `run` and `route` add to the compute queue. A driver may hold work back, but not past a `mark` of its
/// queue, a `replay` or `run_on_host`. While a recording runs, its completion depends on no call into the
/// back end.
///
/// Models: `cpu::backend`, `gpu::backend`.
template <class B>
concept backend =
    std::constructible_from<B, const backend_options&> &&
    runs<B, embed_op, project_op, add_residual_op, norm_op, hyper_connection_op, ngram_op, delta_op,
         attention_op, draft_input_op, top_k_op, experts_op, fetch_op, grouped_experts_op, combine_op> &&
    requires(B& device, std::byte* to, const std::byte* from, std::size_t bytes, queue in, fence point,
             const window& rows, const routed_layer& layer, const model_shape& shape, const matrix& weights,
             const std::function<void(int)>& task, const std::function<void()>& meanwhile) {
      { device.info() } -> std::same_as<device_info>;

      // Zeroed memory. Host and device reach pinned memory at the same address.
      { device.allocate(bytes) } -> std::same_as<memory>;
      { device.allocate_pinned(bytes) } -> std::same_as<memory>;
      // Pins the host's own pages until the result goes, and gives the device's address for them, or null.
      { device.pin(to, bytes) } -> std::same_as<memory>;

      // Enough for any operation on so many rows, with positions below the context.
      { B::workspace_bytes(shape, pass::decode, rows.rows, rows.context) } -> std::same_as<std::size_t>;
      { B::work_list_bytes(shape.experts) } -> std::same_as<std::size_t>;
      // The room that a matrix needs, and filling that room from a GGUF's bytes. Returns when done.
      { B::matrix_bytes(weights) } -> std::same_as<std::size_t>;
      device.load_matrix(weights, from);

      // From and to any RAM, on the host's threads. They follow the compute queue, and return when done.
      device.upload(to, from, bytes);
      device.download(to, from, bytes);

      // Either end may be in device or pinned memory.
      device.copy(in, to, from, bytes);
      device.clear(to, bytes);
      { device.mark(in) } -> std::same_as<fence>;
      { device.reached(point) } -> std::same_as<bool>;
      device.wait(point);      // Holds the host.
      device.hold(in, point);  // Holds a queue.

      // Applies the routing policy (in a prompt, always exact), and posts to the layer's mailbox.
      device.route(rows, layer, routing::exact{});

      // The host's side. Both return when done, and the calling thread takes part. It calls `meanwhile`,
      // unless that is empty, every few microseconds; `meanwhile` may call neither.
      device.run_on_host(host_experts_op{}, meanwhile);
      device.for_each(1, task);
    };

/// A back end that can record its compute queue once and replay it many times.
template <class B>
concept graph_backend = backend<B> && requires(B& device, const std::function<void()>& work) {
  device.replay(device.capture(work));
};

}  // namespace strata::detail

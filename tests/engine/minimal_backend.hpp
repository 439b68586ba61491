#pragma once

// A back end such as another program would write: it uses only public names.

#include <stdexcept>

#include "strata/backends.hpp"

namespace strata::test {

namespace api = backend_api;

template <class T, class... Allowed>
concept one_of = (std::same_as<T, Allowed> || ...);

/// Has exactly the members that the concept `backend` requires, with no default arguments and none const, and
/// forwards them to the CPU back end. So whatever compiles with it needs nothing beyond the concept.
class minimal_backend {
 public:
  /// A bug that a test can switch on.
  enum class fault { none, ignores_scale, ignores_policy, clears_too_little, cannot_fetch };
  static inline fault injected = fault::none;
  static inline int operations_run = 0;

  explicit minimal_backend(const api::backend_options& options) : cpu_(options) {}

  // NOLINTBEGIN(readability-make-member-function-const, readability-static-accessed-through-instance)
  api::device_info info() { return cpu_.info(); }

  api::memory allocate(std::size_t bytes) { return cpu_.allocate(bytes); }
  api::memory allocate_pinned(std::size_t bytes) { return cpu_.allocate_pinned(bytes); }
  api::memory pin(std::byte* pages, std::size_t bytes) { return cpu_.pin(pages, bytes); }

  static std::size_t workspace_bytes(const api::model_shape& shape, api::pass kind, int rows, int context) {
    return backends::cpu::workspace_bytes(shape, kind, rows, context);
  }
  static std::size_t work_list_bytes(const api::expert_shape& shape) {
    return backends::cpu::work_list_bytes(shape);
  }
  static std::size_t matrix_bytes(const api::matrix& weights) { return backends::cpu::matrix_bytes(weights); }
  void load_matrix(const api::matrix& weights, const std::byte* from) { cpu_.load_matrix(weights, from); }

  void upload(void* to, const void* from, std::size_t bytes) { cpu_.upload(to, from, bytes); }
  void download(void* to, const void* from, std::size_t bytes) { cpu_.download(to, from, bytes); }
  void copy(api::queue in, void* to, const void* from, std::size_t bytes) { cpu_.copy(in, to, from, bytes); }
  void clear(void* to, std::size_t bytes) {
    cpu_.clear(to, injected == fault::clears_too_little ? bytes / 2 : bytes);
  }
  api::fence mark(api::queue in) { return cpu_.mark(in); }
  bool reached(api::fence point) { return cpu_.reached(point); }
  void wait(api::fence point) { cpu_.wait(point); }
  void hold(api::queue in, api::fence point) { cpu_.hold(in, point); }
  // NOLINTEND(readability-make-member-function-const, readability-static-accessed-through-instance)

  template <one_of<api::embed_op, api::project_op, api::project_heads_op, api::sinkhorn_connection_op,
                   api::add_residual_op, api::norm_op, api::hyper_connection_op, api::ngram_op, api::delta_op,
                   api::attention_op, api::draft_input_op, api::top_k_op, api::shortlist_op, api::experts_op,
                   api::fetch_op, api::grouped_experts_op, api::combine_op>
                Operation>
  void run(const api::window& rows, Operation op) {
    if constexpr (std::same_as<Operation, api::add_residual_op>) {
      if (injected == fault::ignores_scale) op.update.scale = 1;
    } else if constexpr (std::same_as<Operation, api::fetch_op>) {
      if (injected == fault::cannot_fetch) throw std::runtime_error("not written yet");
    }
    ++operations_run;
    cpu_.run(rows, op);
  }

  template <one_of<routing::exact, routing::tunable> Routing>
  void route(const api::window& rows, const api::routed_layer& layer, const Routing& policy) {
    cpu_.route(rows, layer, injected == fault::ignores_policy ? Routing{} : policy);
  }

  void run_on_host(const api::host_experts_op& op, const std::function<void()>& meanwhile) {
    cpu_.run_on_host(op, meanwhile);
  }
  void for_each(int count, const std::function<void(int)>& task) { cpu_.for_each(count, task); }

 private:
  backends::cpu cpu_;
};

static_assert(api::backend<minimal_backend>);
static_assert(!api::graph_backend<minimal_backend> && !api::profiling_backend<minimal_backend>);

}  // namespace strata::test

#pragma once

// The CPU back end, made asynchronous like a GPU: it computes while the host goes on, and synchronises with
// the host through the mailboxes.

#include <algorithm>
#include <atomic>
#include <cstring>
#include <deque>
#include <mutex>

#include "cpu/backend.hpp"
#include "engine/worker_thread.hpp"

namespace strata::test {

/// Its compute queue is a thread. Its transfer queue is as slow as a driver may be: a copy fills its target
/// with garbage at once, and completes only when it is waited for, or after `polls_per_copy` polls.
class simulated_gpu : public backends::cpu {
  using fence = detail::fence;
  using queue = detail::queue;
  using window = detail::window;
  using routed_layer = detail::routed_layer;

 public:
  using graph = std::vector<std::function<void()>>;

  static inline std::uint64_t polls_per_copy = 1;
  /// One in every `waits_per_timeout` of a replayed graph's waits for the host times out at once.
  static inline std::atomic<std::uint64_t> waits_per_timeout = UINT64_MAX, waits, timeouts;
  /// The bytes that `pin` will still accept.
  static inline std::uint64_t pinnable = UINT64_MAX;
  /// The mailbox of the last layer that any simulated GPU has routed.
  static inline std::atomic<detail::expert_mailbox*> last_mailbox;

  using backend::backend;
  ~simulated_gpu() { compute_->drain(); }

  detail::memory allocate(std::size_t bytes) const { return freed_when_idle(backend::allocate(bytes)); }
  detail::memory allocate_pinned(std::size_t bytes) const { return allocate(bytes); }
  detail::memory pin(std::byte* pages, std::size_t bytes) const {
    if (bytes > pinnable) return nullptr;
    pinnable -= bytes;
    return freed_when_idle(backend::pin(pages, bytes));
  }

  void upload(void* to, const void* from, std::size_t bytes) {
    compute_->drain();
    backend::upload(to, from, bytes);
  }
  void download(void* to, const void* from, std::size_t bytes) { upload(to, from, bytes); }
  void copy(queue in, void* to, const void* from, std::size_t bytes) {
    if (in == queue::compute) return enqueue([=] { std::memcpy(to, from, bytes); });
    std::memset(to, 0xFF, bytes);
    in_flight_.push_back({to, from, bytes});
  }
  void clear(void* to, std::size_t bytes) {
    enqueue([=] { backend::clear(to, bytes); });
  }

  fence mark(queue in) const {
    return {in, in == queue::compute ? compute_->added() : landed_ + in_flight_.size()};
  }
  bool reached(fence point) {
    if (point.in == queue::compute) return compute_->has_done(point.serial);
    if (point.serial > landed_ && ++polls_ % polls_per_copy == 0) wait(point);
    return point.serial <= landed_;
  }
  void wait(fence point) {
    if (point.in == queue::compute) return compute_->wait(point.serial);
    for (; landed_ < point.serial; ++landed_, in_flight_.pop_front()) {
      const std::lock_guard lock(slots_);
      std::memcpy(in_flight_.front().to, in_flight_.front().from, in_flight_.front().bytes);
    }
  }
  void hold(queue /*in*/, fence point) { wait(point); }

  template <class Operation>
  void run(const window& rows, const Operation& op) {
    enqueue([this, rows, op] { perform(rows, op); });
  }

  template <routing_policy Routing>
  void route(const window& rows, const routed_layer& layer, const Routing& policy) {
    enqueue([this, rows, layer, policy] {
      last_mailbox = layer.mailbox;
      kernels_.route(rows, layer, policy);
    });
  }

  graph capture(const std::function<void()>& work) {
    graph steps;
    graph_ = &steps;
    work();
    graph_ = nullptr;
    return steps;
  }
  void replay(const graph& steps) {
    compute_->add([this, steps] {
      is_replaying_ = true;
      for (const auto& step : steps) step();
      is_replaying_ = false;
    });
  }

 private:
  struct transfer {
    void* to;
    const void* from;
    std::size_t bytes;
  };

  detail::memory freed_when_idle(const detail::memory& block) const {
    return {block.get(), [block, compute = compute_](std::byte* /*data*/) { compute->drain(); }};
  }

  void enqueue(std::function<void()> step) {
    if (graph_) return graph_->push_back(std::move(step));
    compute_->add(std::move(step));
  }

  template <class Operation>
  void perform(const window& rows, const Operation& op) {
    kernels_.run(rows, op);
  }
  void perform(const window& rows, const detail::fetch_op& op) {
    const routed_layer& layer = op.layer;
    const auto missed = [&](int expert) { return expert >= 0 && !layer.residency[expert]; };
    if (std::ranges::none_of(selections_of(rows, layer), missed) || !await(layer.mailbox->planned, layer))
      return;
    const std::lock_guard lock(slots_);
    kernels_.run(rows, op);
  }
  void perform(const window& rows, const detail::experts_op& op) {
    const std::lock_guard lock(slots_);
    kernels_.run(rows, op);
  }
  void perform(const window& rows, const detail::combine_op& op) {
    const routed_layer& layer = op.layer;
    const auto pending = [&](int expert) {
      if (expert < 0 || layer.residency[expert]) return false;
      const std::span fetches(layer.mailbox->fetches, layer.mailbox->fetch_count);
      return std::ranges::count(fetches, expert, &detail::expert_fetch::expert) == 0;
    };
    if (rows.kind == detail::pass::decode && layer.mailbox) {
      if (is_alarmed(layer)) return;
      if (std::ranges::any_of(selections_of(rows, layer), pending) && !await(layer.mailbox->served, layer))
        return;
    }
    kernels_.run(rows, op);
  }

  static std::span<const std::int32_t> selections_of(const window& rows, const routed_layer& layer) {
    return {layer.selections, static_cast<std::size_t>(rows.rows * layer.shape.top_k)};
  }
  static bool is_alarmed(const routed_layer& layer) {
    return std::atomic_ref(layer.alarm->state) != detail::step_alarm::quiet;
  }
  bool await(std::uint32_t& flag, const routed_layer& layer) const {
    if (is_replaying_ && !is_alarmed(layer) && ++waits % waits_per_timeout == 0) {
      std::atomic_ref(layer.alarm->state) = detail::step_alarm::deadline_passed;
      ++timeouts;
    }
    for (; !is_alarmed(layer); std::this_thread::yield())
      if (std::atomic_ref(flag) == *layer.ticket) return true;
    return false;
  }

  backend kernels_{{.threads = 1}};
  std::shared_ptr<worker_thread> compute_ = std::make_shared<worker_thread>();
  graph* graph_ = nullptr;
  bool is_replaying_ = false;  ///< Only the compute thread uses it.

  std::deque<transfer> in_flight_;
  std::uint64_t landed_ = 0, polls_ = 0;
  /// A late copy rewrites a slot that is in use with the same bytes, which the thread sanitizer cannot know.
  std::mutex slots_;
};

}  // namespace strata::test

#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "strata/serve/http/response_channel.hpp"

namespace strata::detail::serve {

/// A request on its way to a handler.
struct received_request : http_request {
  /// Fills in `path` and `query` from the target in the request line.
  void set_target(std::string_view target);

  std::shared_ptr<std::uint64_t> counted_bytes;  ///< See `handler_pool::account_for`.
};

/// Pins the calling thread to `cpus[number % cpus.size()]`. Does nothing if `cpus` is empty.
void pin_to_one_of(const std::vector<int>& cpus, std::size_t number);

/// The worker threads that run the routes' handlers.
class handler_pool {
 public:
  /// `body_budget` limits the total bytes in the bodies of all requests that are arriving or waiting.
  handler_pool(std::uint64_t body_budget, const std::vector<int>& cpus, refusal_listener on_refusal);
  /// Drops the requests that are still waiting.
  ~handler_pool();

  /// Charges the `body_bytes` received so far to the budget, until the request is destroyed. Throws
  /// `http_error` (429) if the budget is exceeded.
  void account_for(received_request& request, std::uint64_t body_bytes);

  /// Queues the request for its handler, or handles it at once on an `instant` route. `target` must outlive
  /// the pool.
  void run(const route& target, std::shared_ptr<received_request> request,
           std::shared_ptr<response_channel> channel);

 private:
  struct task {
    const route* target;
    std::shared_ptr<received_request> request;
    std::shared_ptr<response_channel> channel;
  };
  struct lane {
    std::deque<task> waiting;
    std::condition_variable changed;
  };

  void work(lane& mine);
  void handle(const task& next) const;

  std::uint64_t body_budget_;
  refusal_listener on_refusal_;
  std::shared_ptr<std::atomic<std::uint64_t>> body_bytes_ = std::make_shared<std::atomic<std::uint64_t>>(0);
  std::mutex mutex_;
  /// Separate queues and threads, so that GET requests are answered even while long prompts are being
  /// tokenized or the model is loading.
  lane ordinary_, reports_, control_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace strata::detail::serve

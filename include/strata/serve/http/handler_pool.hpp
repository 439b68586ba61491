#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <thread>

#include "strata/serve/http/response_channel.hpp"

namespace strata::detail::serve {

/// A request on its way to a handler.
struct received_request : http_request {
  /// Fills in `path` and `query`.
  void set_target(std::string_view target);

  std::shared_ptr<std::uint64_t> counted_bytes;  ///< See `handler_pool::account_for`.
};

/// Keeps the calling thread, the `number`th of its kind, on one of `cpus`, if there are any.
void pin_to_one_of(const std::vector<int>& cpus, std::size_t number);

/// The threads that run handlers.
class handler_pool {
 public:
  /// `body_budget` is for the bodies of all the requests that are arriving or waiting.
  handler_pool(std::uint64_t body_budget, const std::vector<int>& cpus, refusal_listener on_refusal);
  /// Drops the requests that wait.
  ~handler_pool();

  /// Counts a request's body, at its size so far, for as long as the request lives. Throws `http_error`
  /// beyond the budget.
  void account_for(received_request& request, std::uint64_t body_bytes);

  /// `target` must outlive this.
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
  /// So that reports are answered however long prompts take to prepare, or the model to load.
  lane ordinary_, reports_, control_;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace strata::detail::serve

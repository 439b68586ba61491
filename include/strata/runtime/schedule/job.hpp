#pragma once

// A request as the scheduler takes it, and what it reports back.

#include <atomic>
#include <exception>
#include <memory>
#include <span>

#include "strata/generation.hpp"
#include "strata/kv/owner.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

/// Where a prompt's first tokens came from.
enum class reuse_source { none, device, ram, disk };

struct reuse_report {
  int prompt_tokens = 0;  ///< All of them.
  int reused = 0;
  int shared = 0;  ///< Where the prompt parts from the nearest known conversation. At least `reused`.
  reuse_source source = reuse_source::none;
};

/// By the model's own distribution, before any sampling option or guide.
struct scored_token {
  token_id token = 0;
  float log_probability = 0;
};

/// Hears how a job goes, on the engine's thread, so it must never wait. Its last call is one of `on_finish`
/// and `on_failure`. An exception that it throws before then fails its own job and no other.
class job_listener {
 public:
  virtual ~job_listener() = default;

  /// The job has left the queue.
  virtual void on_start(const reuse_report& /*reuse*/) {}
  /// `tokens` of the prompt are read, the reused ones included. A prompt goes layer by layer, so between
  /// spans this is a share of the work, not a position.
  virtual void on_progress(int /*tokens*/) {}
  /// Returning false ends the reply, after this token, as `cancelled`. `chosen` has a probability, and `best`
  /// is filled, only if the job asks for them.
  virtual bool on_token(const scored_token& chosen, std::span<const scored_token> best) = 0;
  virtual void on_finish(const generation& result) = 0;
  virtual void on_failure(const std::exception_ptr& problem) = 0;
};

struct job {
  generation_request request;
  std::shared_ptr<job_listener> listener;
  std::shared_ptr<token_constraint> constraint;  ///< Optional.
  /// Set: report each token's probability, and so many of the best, up to 20.
  std::optional<int> log_probabilities;
  bool keeps = true;  ///< Whether its conversation is worth keeping for later requests.
  conversation_owner owner{};
  /// Any thread may set it. The job then finishes as `cancelled` within one layer's work, queued or not.
  std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>(false);
};

}  // namespace strata::detail

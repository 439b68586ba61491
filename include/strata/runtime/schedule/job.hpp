#pragma once

// A job is a request as the scheduler takes it. Its listener receives the progress and the result.

#include <atomic>
#include <exception>
#include <memory>
#include <span>
#include <stop_token>

#include "strata/generation.hpp"
#include "strata/kv/owner.hpp"
#include "strata/text/token_constraint.hpp"

namespace strata::detail {

/// Where the reused prefix of a prompt was found.
enum class reuse_source { none, device, ram, disk };

struct reuse_report {
  int prompt_tokens = 0;  ///< The prompt's full length.
  int reused = 0;
  /// The longest prefix shared with a known conversation, in tokens. It can exceed `reused`, since a model
  /// with recurrent state resumes only at a checkpoint.
  int shared = 0;
  reuse_source source = reuse_source::none;
};

/// A token and its log-probability under the raw logits, before any sampling option or grammar constraint.
struct scored_token {
  token_id token = 0;
  float log_probability = 0;
};

/// Receives a job's events. It is called on the engine's thread, so it must never block. The last call is
/// either `on_finish` or `on_failure`. An exception thrown from an earlier call fails this job only.
class job_listener {
 public:
  virtual ~job_listener() = default;

  /// The job has left the queue.
  virtual void on_start(const reuse_report& /*reuse*/) {}
  /// Reports prefill progress in tokens, including the reused ones. Prefill goes layer by layer, so within a
  /// span this is a share of the work, not a position.
  virtual void on_progress(int /*tokens*/) {}
  /// Called with each generated token. Returning false ends the reply after this token, as `cancelled`.
  /// `chosen.log_probability` and `best` are filled only if the job sets `log_probabilities`.
  virtual bool on_token(const scored_token& chosen, std::span<const scored_token> best) = 0;
  virtual void on_finish(const generation& result) = 0;
  virtual void on_failure(const std::exception_ptr& problem) = 0;
};

/// Asks for the log-probability of each prompt token, given those before it. Such a job prefills its whole
/// prompt, whatever the prefix cache holds. With `max_new_tokens` of 0, the prompt may fill the context.
struct prompt_scoring {
  int best = 0;  ///< How many of the most likely tokens to report at each position, up to 20.
  /// Called in order for each prompt token but the first, which has no probability. The calls come between
  /// the listener's `on_start` and its first `on_token`, and the listener's rules hold for them.
  std::function<void(const scored_token& actual, std::span<const scored_token> best)> on_token;
};

/// Asks for an embedding of each of some texts instead of a reply, by the pooling type of the model's file.
/// The request's prompt is the texts one after another, and its other fields do not apply. Each text is a
/// sequence of its own, other jobs get a turn between two texts, and nothing is cached.
struct text_embedding {
  std::vector<int> lengths;  ///< Each text's tokens.
  /// Called with each text's pooled hidden state, in order. It is not normalised. The listener's rules hold.
  std::function<void(std::vector<float>)> on_vector;
};

struct job {
  generation_request request;
  std::shared_ptr<job_listener> listener;
  std::shared_ptr<token_constraint> constraint;  ///< An optional grammar constraint.
  /// If set, each token is reported with its log-probability and this many of the most likely tokens, up to
  /// 20.
  std::optional<int> log_probabilities;
  bool keeps = true;  ///< Whether to store the conversation in the prefix cache.
  conversation_owner owner{};
  /// Any thread may set this flag. The job, queued or running, then finishes as `cancelled` within one
  /// layer's work.
  std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>(false);
  std::optional<prompt_scoring> scoring{};
  std::optional<text_embedding> embedding{};
  /// A stop request cancels the job too. It is polled, because destroying a `std::stop_callback` may need an
  /// atomic wait, which can miss its wake-up in MinGW's GCC 12.
  std::stop_token stop{};

  bool is_cancelled() const { return *cancelled || stop.stop_requested(); }
};

}  // namespace strata::detail

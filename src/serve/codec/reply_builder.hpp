#pragma once

// Runs the jobs of a request, and parses their tokens into thinking, text and tool calls as they arrive.

#include <mutex>

#include "codec/reply.hpp"
#include "strata/chat/prompt.hpp"
#include "strata/serve/served_model.hpp"
#include "strata/text/reply_rules.hpp"

namespace strata::detail::serve {

/// All that is needed to generate one reply.
struct planned_reply {
  job work;  ///< Complete except for its listener.
  reply_rules rules;
  /// If set, the finished reply goes into the reply cache of `reply_plan::prompts`.
  std::optional<chat::reply_place> place;
};

struct reply_plan {
  std::vector<planned_reply> replies;
  std::shared_ptr<chat::prompt_builder> prompts;
  bool streams = false;
  request_label label;
};

/// Receives the replies to one request as they grow. The HTTP routes and `chat_server` each have their own
/// kind. With several replicas, the replies arrive on several threads, so every virtual function but
/// `on_queued` is called with `mutex` held. None may block, since the caller is usually an engine's thread.
class reply_sink {
 public:
  explicit reply_sink(const reply_plan& plan);
  virtual ~reply_sink() = default;

  /// Setting it, from any thread, cancels all the jobs. They then end with `on_failure`.
  const std::shared_ptr<std::atomic<bool>> cancelled = std::make_shared<std::atomic<bool>>(false);
  std::mutex mutex;
  std::vector<reply> replies;  ///< One for each job, as far as it has been generated.

  /// The start of the id that each tool call is given.
  virtual std::string_view call_prefix() const { return default_call_prefix; }
  /// Whether this call's arguments may be passed on before the call is complete.
  virtual bool streams_arguments(const reply_part& /*call*/) const { return false; }

  /// All the jobs have been accepted. They may have started, or even ended, already. It is called without
  /// `mutex`, so that submitting never waits for a callback, which may need a lock that the submitter holds.
  virtual void on_queued() {}
  /// `tokens` of the prompt have been prefilled or reused, `seconds` after the job left the queue.
  virtual void on_progress(const reply& /*waiting*/, int /*tokens*/, double /*seconds*/) {}
  /// These three are about the last of the reply's parts.
  virtual void on_part_begun(const reply& /*so_far*/) {}
  virtual void on_part_grew(const reply& so_far, const std::string& more) = 0;
  virtual void on_part_ended(const reply& /*so_far*/) {}
  virtual void on_reply_ended(const reply& done) = 0;
  /// Called for each job that fails or is cancelled.
  virtual void on_failure(const std::exception_ptr& problem) = 0;
};

/// Submits the plan's jobs, and returns without waiting for them. Throws if a job is refused; unless that is
/// the first job, the sink's `on_failure` is called too.
void submit_replies(served_model& model, reply_plan plan, const std::shared_ptr<reply_sink>& to);

/// The reply as the assistant's message in a conversation.
chat::message message_of(const reply& done);

}  // namespace strata::detail::serve

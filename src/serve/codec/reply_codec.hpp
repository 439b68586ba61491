#pragma once

// Sends the model's replies to an HTTP client, in the JSON and the server-sent events of the client's API.

#include "codec/long_lists.hpp"
#include "codec/reply_builder.hpp"

namespace strata::detail::serve {

/// Writes the replies to one request. It is called by one thread at a time. For a stream the calls go
/// `opening`; for each reply `progress`, its parts and `reply_ended`; and `closing`, or at any time
/// `failure`. Each gives the events to send. Otherwise only `whole` is called.
class reply_codec {
 public:
  virtual ~reply_codec() = default;

  long_lists lists;  ///< What it gives must be expanded by these.

  virtual std::string_view call_prefix() const { return default_call_prefix; }
  /// Whether the API gives this call's arguments as text, which can go out before the call is known to be
  /// whole. If not, the codec sees only whole calls.
  virtual bool streams_arguments(const reply_part& /*call*/) const { return true; }
  /// For a failure before anything was sent.
  virtual http_response refusal(const http_error& problem) const { return plain_error(problem); }

  virtual http_response whole(std::span<const reply> replies) = 0;

  virtual std::string opening(std::span<const reply> replies) = 0;
  /// An event that says nothing. Clients' timers take no notice of a comment.
  virtual std::string keep_alive() = 0;
  virtual std::string progress(const reply& /*waiting*/, int /*tokens*/, double /*seconds*/) { return {}; }
  /// These three are about the last of the parts so far.
  virtual std::string part_begun(const reply& so_far) = 0;
  virtual std::string part_grew(const reply& so_far, const std::string& more) = 0;
  virtual std::string part_ended(const reply& /*so_far*/) { return {}; }
  virtual std::string reply_ended(const reply& /*done*/) { return {}; }
  virtual std::string closing(std::span<const reply> replies) = 0;
  virtual std::string failure(const http_error& problem) = 0;
};

/// A server-sent event, named after its "type" if it has one.
std::string event_of(const json& data);

/// Submits the plan's jobs, and returns without waiting. The engines' threads then answer through `out`, and
/// a client that disconnects cancels the jobs. Throws if a job is refused; if that is the first job, nothing
/// has been sent.
void respond_with_replies(served_model& model, reply_plan plan, std::unique_ptr<reply_codec> codec,
                          const std::shared_ptr<responder>& out);

}  // namespace strata::detail::serve

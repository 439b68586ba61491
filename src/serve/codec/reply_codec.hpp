#pragma once

// Sends the model's replies to an HTTP client, in the JSON and the server-sent events of the client's API.

#include "codec/long_lists.hpp"
#include "codec/reply_builder.hpp"

namespace strata::detail::serve {

/// Encodes the replies to one request in one API's format. One thread at a time calls it.
///
/// For a stream the order of calls is `opening`; then for each reply `progress`, the calls for its parts and
/// `reply_ended`; and last `closing`. `failure` may end the stream at any point. Each returns the server-sent
/// events to send. For a request that does not stream, only `whole` is called.
class reply_codec {
 public:
  virtual ~reply_codec() = default;

  long_lists lists;  ///< The text that the codec returns may hold placeholders, which these lists expand.

  /// The Content-Type of a stream.
  virtual std::string stream_type() const { return "text/event-stream; charset=utf-8"; }
  virtual std::string_view call_prefix() const { return default_call_prefix; }
  /// Whether the API sends this call's arguments as text, which can be streamed before the call is complete.
  /// If not, the codec sees the call only once it is complete.
  virtual bool streams_arguments(const reply_part& /*call*/) const { return true; }
  /// The response for a failure that happens before anything has been sent.
  virtual http_response refusal(const http_error& problem) const { return plain_error(problem); }

  virtual http_response whole(std::span<const reply> replies) = 0;

  virtual std::string opening(std::span<const reply> replies) = 0;
  /// An event with no content, to keep the connection alive. An SSE comment would not do, because clients'
  /// timeouts ignore comments.
  virtual std::string keep_alive() = 0;
  virtual std::string progress(const reply& /*waiting*/, int /*tokens*/, double /*seconds*/) { return {}; }
  /// These three are about the last of the reply's parts.
  virtual std::string part_begun(const reply& so_far) = 0;
  virtual std::string part_grew(const reply& so_far, const std::string& more) = 0;
  virtual std::string part_ended(const reply& /*so_far*/) { return {}; }
  virtual std::string reply_ended(const reply& /*done*/) { return {}; }
  virtual std::string closing(std::span<const reply> replies) = 0;
  virtual std::string failure(const http_error& problem) = 0;
};

/// Formats a server-sent event. If `data` has a "type", that is the event's name.
std::string event_of(const json& data);

/// Submits the plan's jobs, and returns without waiting. The engines' threads then answer through `out`, and
/// a client that disconnects cancels the jobs. Throws if a job is refused; if that is the first job, nothing
/// has been sent.
void respond_with_replies(served_model& model, reply_plan plan, std::unique_ptr<reply_codec> codec,
                          const std::shared_ptr<responder>& out);

}  // namespace strata::detail::serve

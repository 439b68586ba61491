#pragma once

#include <string>

#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/runtime/schedule/job.hpp"
#include "strata/text/chat_template.hpp"

namespace strata::detail::serve {

/// What is known of the model whether or not it is loaded.
struct model_card {
  std::string name;
  std::vector<std::string> aliases;
  tokenizer vocabulary;
  std::optional<chat_template> chat;  ///< Unset if the model has none.
  sampling_advice advised_sampling;
  int context = 0;
  routing::tunable routing{};  ///< Of a request that names none.
  std::string identity{};      ///< See `identity_of`.
};

/// What the log and the list of recent requests say of a job, beside its counts and timings.
struct request_label {
  std::string route;   ///< Such as "/v1/messages".
  std::string client;  ///< Its User-Agent.
  std::string remark;  ///< Such as "2 images omitted". May be empty.
  int jobs = 1;        ///< That its request has in all.
  std::string key{};   ///< See `http_request::key`. Only requests with the same key are told of it.
};

/// The model as the routes use it. Any thread may call it.
class served_model {
 public:
  virtual ~served_model() = default;

  virtual const model_card& card() const = 0;

  /// Queues a job on the replica that suits it, loading the model if need be, and never waits. Every job is
  /// logged and counted when it ends. To cancel one, set its `cancelled`.
  ///
  /// If it throws, the listener hears nothing: `http_error` with 429 for a full queue or 503 for a server
  /// that is stopping, or what `service::submit` throws. Otherwise the listener hears an end, on any thread
  /// and perhaps before this returns; a load that fails, or a shutdown, is an `on_failure` with status 503.
  virtual void submit(job work, request_label label) = 0;

  /// Drops the conversations with this label from every engine, and waits for that. False if there are none.
  virtual bool erase(std::uint64_t label) = 0;
};

}  // namespace strata::detail::serve

#pragma once

// The model as the API routes see it: its description, and a way to submit jobs.

#include <string>

#include "strata/picture/model_input.hpp"
#include "strata/runtime/sampling/default_sampling.hpp"
#include "strata/runtime/schedule/job.hpp"
#include "strata/text/chat_template.hpp"

namespace strata::detail::serve {

/// What the server knows about the model even while it is not loaded.
struct model_card {
  std::string name;
  tokenizer vocabulary;
  std::optional<chat_template> chat;  ///< Unset if the model has no chat template.
  sampling_advice advised_sampling;
  int context = 0;
  routing::tunable routing{};  ///< The expert routing for requests that do not choose their own.
  std::string identity{};      ///< See `identity_of`. Set only if there is a conversation folder.
  std::optional<picture_input> pictures{};  ///< Unset if the model cannot see.
};

/// What the request log records about a job, besides its token counts and timings.
struct request_label {
  std::string route;   ///< Such as "/v1/messages".
  std::string client;  ///< The User-Agent header.
  std::string remark;  ///< Such as "2 images omitted". May be empty.
  int jobs = 1;        ///< How many jobs the request has: one for each reply that it asks for.
  /// See `http_request::key`. Only clients with the same API key can see the job's record.
  std::string key{};
};

/// The interface through which the API routes run jobs on the model. Any thread may call it.
class served_model {
 public:
  virtual ~served_model() = default;

  virtual const model_card& card() const = 0;

  /// Queues a job on the most suitable replica, starting a load if necessary, and never blocks. Every job is
  /// logged and counted when it ends. To cancel a job, set its `cancelled` flag.
  ///
  /// Throws `http_error` with 429 if the queue is full or 503 if the server is stopping, or whatever
  /// `service::submit` throws; the job's listener is then never called. Otherwise the listener gets exactly
  /// one `on_finish` or `on_failure`, on any thread and perhaps before this returns. A failed load or a
  /// shutdown is an `on_failure` with status 503.
  virtual void submit(job work, request_label label) = 0;

  /// Drops the cached conversations with this label from every engine, and waits until that is done. Returns
  /// false if there were none.
  virtual bool erase(std::uint64_t label) = 0;
};

}  // namespace strata::detail::serve

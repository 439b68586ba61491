#pragma once

// The routes that make the model write: OpenAI's and Anthropic's APIs, and the tokenizer's.

#include <memory>
#include <string_view>

#include "strata/kv/prefix_cache.hpp"
#include "strata/serve/http/handler.hpp"
#include "strata/serve/request_defaults.hpp"
#include "strata/serve/served_model.hpp"

namespace strata::detail::serve {

class job_builder;

/// Made once. Any thread may call it.
class inference_api {
 public:
  /// `model` must outlive this, its routes, and the jobs that they submit. `conversations` is the store's
  /// options: the replies that the model wrote are kept wherever it keeps files, or the conversations there
  /// could not be matched after a restart.
  inference_api(served_model& model, const request_defaults& defaults,
                const prefix_cache_options& conversations);

  /// POST /v1/chat/completions, /v1/completions, /v1/responses, /v1/messages, /v1/messages/count_tokens,
  /// /tokenize and /detokenize; GET and DELETE /v1/responses/ID; DELETE /v1/conversations/ID. `openapi.json`
  /// here describes them.
  route_table routes() const;

  const job_builder& builder() const;

  request_defaults defaults() const;
  /// For the requests that come from now on.
  void set_defaults(const request_defaults& defaults);

  struct state;

 private:
  std::shared_ptr<state> state_;
};

/// A refusal in the shape of the API that `path` belongs to, for a request that matched no route.
http_response shape_error(std::string_view path, const http_error& problem);

}  // namespace strata::detail::serve

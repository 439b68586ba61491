#pragma once

// The routes for inference: OpenAI's, Anthropic's and llama.cpp's APIs.

#include <memory>
#include <string_view>

#include "strata/kv/prefix_cache.hpp"
#include "strata/serve/http/handler.hpp"
#include "strata/serve/request_defaults.hpp"
#include "strata/serve/served_model.hpp"

namespace strata::detail::serve {

class job_builder;

/// Holds the state that those routes share. A server has one, and any thread may call it.
class inference_api {
 public:
  /// `model` must outlive this object, its routes, and the jobs that they submit. `conversations` is the
  /// prefix cache's options. If that cache keeps files across restarts, the reply cache is saved in the same
  /// folder; without it, resent conversations would not match the stored tokens.
  inference_api(served_model& model, const request_defaults& defaults,
                const prefix_cache_options& conversations);

  /// The `openapi.json` files here and in `llama_cpp` describe them.
  route_table routes() const;

  const job_builder& builder() const;

  request_defaults defaults() const;
  /// Applies to the requests that arrive from now on.
  void set_defaults(const request_defaults& defaults);

  struct state;

 private:
  std::shared_ptr<state> state_;
};

/// An error response for a request that matched no route, in the format of the API that `path` belongs to.
http_response shape_error(std::string_view path, const http_error& problem);

}  // namespace strata::detail::serve

#include "codec/inference_api.hpp"

#include <nlohmann/json.hpp>

#include "codec/endpoints.hpp"
#include "ollama/routes.hpp"
#include "strata/core/sizes.hpp"

namespace strata::detail::serve {

struct inference_api::state {
  state(served_model& model, const request_defaults& defaults, const prefix_cache_options& conversations)
      : builder(model, defaults, conversations),
        // A stored input includes its pictures, in base64.
        responses(std::make_shared<chat::reply_cache>((model.card().pictures ? 256 : 64) * mib)) {}

  job_builder builder;
  response_store responses;
};

inference_api::inference_api(served_model& model, const request_defaults& defaults,
                             const prefix_cache_options& conversations)
    : state_(std::make_shared<state>(model, defaults, conversations)) {}

route_table inference_api::routes() const {
  const auto planned = [kept = state_](auto handle) -> handler {
    return [kept, handle](const http_request& request, responder_ref out) {
      handle(kept->builder, request, out);
    };
  };
  const auto with_responses = [kept = state_](auto handle) -> handler {
    return [kept, handle](const http_request& request, responder_ref out) {
      handle(kept->builder, kept->responses, request, out);
    };
  };
  return {
      {"POST", "/v1/chat/completions", planned(post_chat_completion)},
      {"POST", "/v1/completions", planned(post_completion)},
      {"POST", "/v1/responses", with_responses(post_response)},
      {"POST", "/v1/responses/input_tokens", with_responses(post_input_tokens)},
      {"GET", "/v1/responses/*", std::bind_front(get_response, state_->responses)},
      {"DELETE", "/v1/responses/*", with_responses(delete_by_id)},
      {"DELETE", "/v1/conversations/*", with_responses(delete_by_id)},
      {"POST", "/v1/messages", planned(post_message), anthropic_error},
      {"POST", "/v1/messages/count_tokens", planned(post_count_tokens), anthropic_error},
      {"POST", "/chat/completions", planned(post_chat_completion)},
      {"POST", "/responses", with_responses(post_response)},
      {"POST", "/responses/input_tokens", with_responses(post_input_tokens)},
      {"POST", "/completion", planned(post_llama_completion)},
      {"POST", "/completions", planned(post_llama_completion)},
      {"POST", "/infill", planned(post_infill)},
      {"POST", "/apply-template", planned(post_apply_template)},
      {"POST", "/tokenize", planned(post_tokenize)},
      {"POST", "/detokenize", planned(post_detokenize)},
      {"GET", "/tokenizer_info", planned(get_tokenizer_info)},
  };
}

const job_builder& inference_api::builder() const { return state_->builder; }

request_defaults inference_api::defaults() const { return state_->builder.defaults(); }

void inference_api::set_defaults(const request_defaults& defaults) { state_->builder.set_defaults(defaults); }

http_response shape_error(std::string_view path, const http_error& problem) {
  if (path.starts_with("/api/") && path != "/api/health" && path != "/api/requests")
    return ollama::error_response(problem);
  return path.starts_with("/v1/messages") ? anthropic_error(problem) : plain_error(problem);
}

}  // namespace strata::detail::serve

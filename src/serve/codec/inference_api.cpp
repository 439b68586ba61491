#include "api/api.hpp"

#include <nlohmann/json.hpp>

#include "api/endpoints.hpp"
#include "strata/core/sizes.hpp"

namespace strata::app {
namespace {

/// As llama.cpp's server takes it, or with vLLM's "prompt".
void post_tokenize(const planner& plans, const http_request& request, reply_to out) {
  const json parsed = request.json();
  const field body(parsed);
  const tokenizer& vocabulary = plans.card().vocabulary;
  const field text = body["prompt"].otherwise(body["content"]);
  if (text.text().size() > 4 * detail::mib) text.refuse("at most 4 MiB of text");
  std::vector<token_id> ids =
      vocabulary.encode(text.text(), body["parse_special"].flag().value_or(true) ? special_tokens::parse
                                                                                 : special_tokens::as_text);
  if (const auto bos = vocabulary.bos(); body["add_special"].flag().value_or(false) && bos)
    ids.insert(ids.begin(), *bos);
  const bool with_pieces = body["with_pieces"].flag().value_or(false);
  const std::size_t count = ids.size();
  const auto kept = std::make_shared<const std::vector<token_id>>(std::move(ids));
  long_lists lists;
  json tokens = lists.add(count, [kept, with_pieces, vocabulary](std::size_t index) -> json {
    if (!with_pieces) return (*kept)[index];
    json token;
    token["id"] = (*kept)[index];
    token["piece"] = vocabulary.piece((*kept)[index]);
    return token;
  });
  out->send(lists.expand(json_reply({{"tokens", std::move(tokens)}, {"count", count}})));
}

void post_detokenize(const planner& plans, const http_request& request, reply_to out) {
  const json parsed = request.json();
  const tokenizer& vocabulary = plans.card().vocabulary;
  const field given = field(parsed)["tokens"];
  const std::vector<token_id> ids = given.tokens(vocabulary.size());
  std::size_t bytes = 0;
  for (const token_id id : ids) bytes += vocabulary.piece(id).size();
  if (bytes > 32 * detail::mib) given.refuse("tokens that spell at most 32 MiB");
  out->send(json_reply({{"content", vocabulary.decode(ids)}}));
}

}  // namespace

struct api::state {
  state(served_model& model, const request_defaults& defaults,
        const detail::prefix_cache_options& conversations)
      : plans(model, defaults, conversations) {}

  planner plans;
  response_store responses = std::make_shared<chat::reply_cache>(64 * detail::mib);
};

api::api(served_model& model, const request_defaults& defaults,
         const detail::prefix_cache_options& conversations)
    : state_(std::make_shared<state>(model, defaults, conversations)) {}

route_table api::routes() const {
  const auto planned = [kept = state_](auto handle) -> handler {
    return [kept, handle](const http_request& request, reply_to out) { handle(kept->plans, request, out); };
  };
  const auto with_responses = [kept = state_](auto handle) -> handler {
    return [kept, handle](const http_request& request, reply_to out) {
      handle(kept->plans, kept->responses, request, out);
    };
  };
  return {
      {"POST", "/v1/chat/completions", planned(post_chat_completion)},
      {"POST", "/v1/completions", planned(post_completion)},
      {"POST", "/v1/responses", with_responses(post_response)},
      {"GET", "/v1/responses/*", std::bind_front(get_response, state_->responses)},
      {"DELETE", "/v1/responses/*", with_responses(delete_by_id)},
      {"DELETE", "/v1/conversations/*", with_responses(delete_by_id)},
      {"POST", "/v1/messages", planned(post_message), anthropic_error},
      {"POST", "/v1/messages/count_tokens", planned(post_count_tokens), anthropic_error},
      {"POST", "/tokenize", planned(post_tokenize)},
      {"POST", "/detokenize", planned(post_detokenize)},
  };
}

request_defaults api::defaults() const { return state_->plans.defaults(); }

void api::set_defaults(const request_defaults& defaults) { state_->plans.set_defaults(defaults); }

http_reply shape_error(std::string_view path, const http_error& problem) {
  return path.starts_with("/v1/messages") ? anthropic_error(problem) : plain_error(problem);
}

}  // namespace strata::app

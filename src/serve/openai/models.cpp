// The list of models, which OpenAI's and Anthropic's clients both ask for.

#include <nlohmann/json.hpp>

#include "server_parts.hpp"

namespace strata::detail::serve {
namespace {

/// One model's entry, with the fields that clients of OpenAI, Anthropic, vLLM and llama.cpp look for.
json describe_model(const server_parts& parts, const std::string& name) {
  const model_card& card = parts.pool.card();
  const model_state state = parts.pool.report().state;
  return {{"id", name},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "strata"},
          {"type", "model"},
          {"display_name", name},
          {"created_at", "1970-01-01T00:00:00Z"},
          {"max_model_len", card.context},
          {"meta", {{"n_ctx", card.context}, {"n_vocab", card.vocabulary.size()}}},
          {"status", {{"value", state == model_state::ready ? "loaded" : name_of(state)}}}};
}

http_response models(const server_parts& parts, const http_request& /*request*/) {
  const model_card& card = parts.pool.card();
  json list = json::array({describe_model(parts, card.name)});
  for (const std::string& alias : card.aliases) list.push_back(describe_model(parts, alias));
  return json_response({{"object", "list"},
                        {"data", list},
                        {"has_more", false},
                        {"first_id", card.name},
                        {"last_id", list.back()["id"]}});
}

/// Any model name is accepted here, as it is in an inference request.
http_response one_model(const server_parts& parts, const http_request& request) {
  return json_response(describe_model(parts, request.path.substr(std::string_view("/v1/models/").size())));
}

}  // namespace

route_table model_list_routes(const server_parts& parts) {
  return {get_route("/v1/models", models, parts), get_route("/models", models, parts),
          get_route("/v1/models/*", one_model, parts)};
}

}  // namespace strata::detail::serve

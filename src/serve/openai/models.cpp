// The list of models, which OpenAI's and Anthropic's clients both ask for.

#include <nlohmann/json.hpp>

#include "model_set.hpp"

namespace strata::detail::serve {
namespace {

/// One model's entry, with the fields that clients of OpenAI, Anthropic, vLLM and llama.cpp look for.
json entry_for(const model_set& all, const listed_model& model, const std::string& name) {
  const model_state state = all.report(model).state;
  constexpr std::array uses{"chat", "embedding", "reranking"};
  json inputs = json::array({"text"});
  if (model.sees()) inputs.push_back("image");
  return {{"id", name},
          {"object", "model"},
          {"created", 0},
          {"owned_by", "strata"},
          {"type", "model"},
          {"display_name", name},
          {"created_at", "1970-01-01T00:00:00Z"},
          {"max_model_len", all.context_of(model)},
          {"use", uses.at(static_cast<std::size_t>(model.use))},
          {"architecture", {{"input_modalities", std::move(inputs)}}},
          {"meta",
           {{"n_ctx", all.context_of(model)},
            {"n_vocab", model.vocabulary},
            {"n_params", model.parameters},
            {"size", model.bytes}}},
          {"status", {{"value", state == model_state::ready ? "loaded" : name_of(state)}}}};
}

http_response models(const server_parts& parts, const http_request& /*request*/) {
  json list = json::array();
  parts.models.for_each_name([&](const listed_model& model, const std::string& name) {
    list.push_back(entry_for(parts.models, model, name));
  });
  return json_response({{"object", "list"},
                        {"data", list},
                        {"has_more", false},
                        {"first_id", parts.listed.name},
                        {"last_id", list.back()["id"]}});
}

/// Any model name is accepted here, as it is in an inference request.
http_response one_model(const server_parts& parts, const http_request& request) {
  const std::string name = request.path.substr(std::string_view("/v1/models/").size());
  return json_response(entry_for(parts.models, parts.models.choose(name), name));
}

}  // namespace

route_table model_list_routes(const server_parts& parts) {
  return {get_route("/v1/models", models, parts), get_route("/models", models, parts),
          get_route("/v1/models/*", one_model, parts)};
}

}  // namespace strata::detail::serve

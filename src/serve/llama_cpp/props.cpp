// llama.cpp's GET /props and GET /slots, which describe the server's settings and its running requests.

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "model_set.hpp"

namespace strata::detail::serve {
namespace {

http_response props(const server_parts& parts, const http_request& /*request*/) {
  const model_card& card = parts.pool.card();
  const pool_report pool = parts.pool.report();
  const sampling_options& advice = card.advised_sampling.usual;
  json params{{"temperature", advice.temperature},
              {"top_k", advice.top_k},
              {"top_p", advice.top_p},
              {"min_p", advice.min_p},
              {"n_predict", -1}};
  const std::map<std::string, std::string> llama_names{{"repetition_penalty", "repeat_penalty"},
                                                       {"penalty_last_n", "repeat_last_n"},
                                                       {"max_tokens", "n_predict"}};
  const request_defaults defaults = parts.apis.defaults();
  for (const auto& [name, value] : defaults.values().items())
    if (!value.is_null()) params[llama_names.contains(name) ? llama_names.at(name) : name] = value;
  return json_response({{"default_generation_settings", {{"n_ctx", card.context}, {"params", params}}},
                        {"total_slots", std::max(1, pool.slots)},
                        {"model_alias", card.name},
                        {"model_path", parts.listed.spec},
                        {"chat_template", card.chat ? card.chat->source() : ""},
                        {"modalities", {{"vision", card.pictures.has_value()}}},
                        {"is_sleeping", pool.state != model_state::ready},
                        {"build_info", fmt::format("Strata {}", server_version())}});
}

http_response slots(const server_parts& parts, const http_request& request) {
  json list = json::array();
  for (const engine_report& engine : parts.pool.report().engines) {
    for (int slot = 0; slot < engine.status.slots; ++slot) {
      const bool busy = slot < std::ssize(engine.status.running);
      list.push_back({{"id", list.size()},
                      {"replica", engine.replica},
                      {"n_ctx", engine.facts.context},
                      {"is_processing", busy}});
      if (busy) list.back()["request"] = describe_job(engine.status.running[slot], request);
    }
  }
  return json_response(list);
}

}  // namespace

route_table props_routes(const server_parts& parts) {
  return {get_route("/props", props, parts), get_route("/slots", slots, parts)};
}

}  // namespace strata::detail::serve

// Ollama's routes that describe the models: /api/tags, /api/show, /api/ps and /api/version.

#include <fmt/core.h>

#include "codec/job_builder.hpp"
#include "model_set.hpp"
#include "ollama/replies.hpp"
#include "ollama/routes.hpp"
#include "strata/core/option_name.hpp"
#include "strata/core/parse.hpp"
#include "strata/hub/digest.hpp"
#include "strata/text/reply_format.hpp"

namespace strata::detail::serve::ollama {
namespace {

/// Clients compare this with the release of Ollama that brought a feature. This one brought log
/// probabilities.
constexpr std::string_view imitated_version = "0.12.11";

/// The name of llama.cpp's `general.file_type` code.
std::string_view quantization_name(const metadata& keys) {
  static const std::vector<std::string_view> names = split(
      "F32|F16|Q4_0|Q4_1||||Q8_0|Q5_0|Q5_1|Q2_K|Q3_K_S|Q3_K_M|Q3_K_L|Q4_K_S|Q4_K_M|Q5_K_S|Q5_K_M|Q6_K|"
      "IQ2_XXS|IQ2_XS|Q2_K_S|IQ3_XS|IQ3_XXS|IQ1_S|IQ4_NL|IQ3_S|IQ3_M|IQ2_S|IQ2_M|IQ4_XS|IQ1_M|BF16||||"
      "TQ1_0|TQ2_0|MXFP4_MOE|NVFP4",
      '|');
  const auto found = keys.all().find("general.file_type");
  const auto* code = found == keys.all().end() ? nullptr : std::get_if<std::int64_t>(&found->second);
  const bool is_known = code != nullptr && *code >= 0 && *code < std::ssize(names) && !names[*code].empty();
  return is_known ? names[*code] : "unknown";
}

std::string parameter_size(std::int64_t parameters) {
  const auto count = static_cast<double>(parameters);
  if (count >= 1e9) return fmt::format("{:.1f}B", count / 1e9);
  return count >= 1e6 ? fmt::format("{:.2f}M", count / 1e6) : fmt::format("{:.0f}K", count / 1e3);
}

json model_details(const listed_model& model) {
  const std::string_view family = model.keys.text("general.architecture");
  return {{"parent_model", ""},
          {"format", "gguf"},
          {"family", family},
          {"families", json::array({family})},
          {"parameter_size", parameter_size(model.parameters)},
          {"quantization_level", quantization_name(model.keys)}};
}

/// The fields that /api/tags and /api/ps share. The digest only tells models apart; hashing the weights would
/// take minutes.
json model_entry(const listed_model& model, const std::string& name) {
  const std::string tagged = name.find(':') == std::string::npos ? name + ":latest" : name;
  const std::string facts = fmt::format("{} {} {}", model.name, model.bytes, model.parameters);
  return {{"name", tagged},
          {"model", tagged},
          {"size", model.bytes},
          {"digest", detail::digest(detail::digest::algorithm::sha256).add(facts).finish()},
          {"details", model_details(model)}};
}

http_response get_tags(const server_parts& usual, const http_request& /*request*/) {
  json list = json::array();
  usual.models.for_each_name([&](const listed_model& model, const std::string& name) {
    list.emplace_back(model_entry(model, name))["modified_at"] = timestamp(model.modified);
  });
  return json_response({{"models", std::move(list)}});
}

/// When an idle model will be unloaded. As in Ollama, a date in the far future stands for never.
std::time_t expiry_of(const residency& held, duration idle_unload) {
  using namespace std::chrono;
  if (idle_unload == idle_unload.zero()) return unix_time() + duration_cast<seconds>(years(100)).count();
  const steady_clock::time_point now = steady_clock::now();
  return unix_time() + ceil<seconds>((held.busy ? now : held.last_use) - now + idle_unload).count();
}

http_response get_loaded(const server_parts& usual, const http_request& /*request*/) {
  json list = json::array();
  for (const server_parts* parts : usual.models.all_open()) {
    const std::optional<residency> held = parts->pool.resident();
    if (!held || parts->pool.report().state != model_state::ready) continue;
    json& entry = list.emplace_back(model_entry(parts->listed, parts->listed.name));
    entry["size"] = held->taken.ram + held->taken.vram;
    entry["size_vram"] = held->taken.vram;
    entry["expires_at"] = timestamp(expiry_of(*held, usual.options.pool.idle_unload));
    entry["context_length"] = parts->pool.card().context;
  }
  return json_response({{"models", std::move(list)}});
}

bool can_fill_in(const job_builder& builder) {
  try {
    return !builder.fill_in_prompt({"", ""}).empty();
  } catch (const usage_error&) {
    return false;
  }
}

json capabilities_of(const server_parts& parts) {
  if (parts.listed.use == model_use::embedding) return json::array({"embedding"});
  json all = json::array();
  if (parts.listed.use != model_use::chat) return all;
  const std::optional<chat_template>& layout = parts.pool.card().chat;
  all.push_back("completion");
  if (layout && parts.listed.sees()) all.push_back("vision");
  if (layout) all.push_back("tools");
  if (can_fill_in(parts.apis.builder())) all.push_back("insert");
  if (layout && find_reply_format(*layout).thinks) all.push_back("thinking");
  return all;
}

/// The GGUF's keys. Clients size their prompts by the context length here, so it is the one that is served.
json model_info(const listed_model& model, int context) {
  nlohmann::json info = nlohmann::json::object();
  for (const auto& [key, value] : model.keys.all())
    if (!key.starts_with("tokenizer.chat_template"))
      info[key] = std::visit([](const auto& held) { return nlohmann::json(held); }, value);
  info["general.parameter_count"] = model.parameters;
  info[fmt::format("{}.context_length", model.keys.text("general.architecture"))] = context;
  return json(info);
}

/// An unknown name means the default model here, as it does in an inference request.
http_response post_show(const server_parts& usual, const http_request& request) {
  const json parsed = request.json();
  const field body(parsed);
  const std::string name = body["model"].text_or("");
  const listed_model& model = usual.models.choose(name.empty() ? body["name"].text_or("") : name);
  const server_parts& parts = usual.models.open(model);
  const model_card& card = parts.pool.card();
  return json_response({{"modelfile", ""},
                        {"parameters", fmt::format("num_ctx {}", card.context)},
                        {"template", card.chat ? card.chat->source() : ""},
                        {"details", model_details(model)},
                        {"model_info", model_info(model, card.context)},
                        {"capabilities", capabilities_of(parts)},
                        {"modified_at", timestamp(model.modified)}});
}

http_response get_version(const server_parts& /*usual*/, const http_request& /*request*/) {
  return json_response({{"version", imitated_version}, {"strata_version", server_version()}});
}

http_response refuse_change(const server_parts& /*usual*/, const http_request& /*request*/) {
  throw http_error(403, fmt::format("no request can download, upload or change this server's models; use one "
                                    "that /api/tags lists, or restart the server with others in {} or {}",
                                    option_name("models"), option_name("models_dir")));
}

}  // namespace

route_table listing_routes(const server_parts& usual) {
  const auto with = [&](const char* method, const char* path, operation answer) {
    return route{method, path, handler_for(answer, usual), error_response};
  };
  return {with("GET", "/api/tags", get_tags),          with("GET", "/api/ps", get_loaded),
          with("GET", "/api/version", get_version),    with("POST", "/api/show", post_show),
          with("POST", "/api/pull", refuse_change),    with("POST", "/api/push", refuse_change),
          with("POST", "/api/create", refuse_change),  with("POST", "/api/copy", refuse_change),
          with("DELETE", "/api/delete", refuse_change)};
}

}  // namespace strata::detail::serve::ollama

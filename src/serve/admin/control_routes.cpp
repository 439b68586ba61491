// The routes that change the server: load, unload, the VRAM reserve, the request defaults and the config
// file.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "model_set.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/staged_file.hpp"
#include "strata/text/text_file.hpp"

namespace strata::detail::serve {
namespace {

namespace fs = std::filesystem;
using json = nlohmann::ordered_json;

/// The time that `?wait=SECONDS` allows for running requests to finish. Zero if the parameter is missing.
duration wait_of(const http_request& request) {
  if (!request.query.contains("wait")) return {};
  try {
    return std::chrono::round<duration>(
        std::chrono::duration<double>(parse_seconds(request.parameter("wait"), 0, 3600)));
  } catch (const usage_error& problem) {
    fail<usage_error>("wait: {}", problem.what());
  }
}

/// The model that a load or an unload names, or null if it names none. An unknown name is refused here,
/// because the request would otherwise seem to have succeeded.
const listed_model* model_named_in(const server_parts& parts, const http_request& request) {
  const json body = body_of(request);
  const std::string name = field(body)["model"].text_or(request.parameter("model"));
  return name.empty() ? nullptr : &parts.models.require(name);
}

http_response load(const server_parts& parts, const http_request& request) {
  const listed_model* named = model_named_in(parts, request);
  const server_parts& wanted = named != nullptr ? parts.models.open(*named) : parts;
  ensure_loaded(wanted);
  return json_response({{"status", "loaded"}, {"model", wanted.listed.name}});
}

/// Unloads the model that the request names, or else all of them.
http_response unload(const server_parts& parts, const http_request& request) {
  const listed_model* named = model_named_in(parts, request);
  const std::string& shown = (named != nullptr ? *named : parts.models.in_use()).name;
  const duration timeout = wait_of(request);
  for (const listed_model& model : parts.models.list())
    if (named == nullptr || named == &model) parts.models.unload(model, timeout);
  return json_response({{"status", "unloaded"}, {"model", shown}});
}

http_response set_vram(const server_parts& parts, const http_request& request) {
  const json mebibytes = body_of(request)["reserve_mib"];
  if (!mebibytes.is_null() && !(mebibytes.is_number_unsigned() && mebibytes.get<std::uint64_t>() <= 1U << 30))
    fail<usage_error>("reserve_mib will not do; give a whole number of MiB, or null for that of the start");
  const auto reserve =
      mebibytes.is_null() ? parts.options.pool.vram_reserve : mebibytes.get<std::uint64_t>() * mib;
  const duration timeout = wait_of(request);
  as_unavailable([&] { parts.models.set_vram_reserve(reserve, timeout); });
  const pool_report pool = parts.models.report();
  int slots = 0;
  for (const engine_report& engine : pool.engines) slots += engine.facts.cache_slots;
  return json_response({{"status", "ok"},
                        {"reserve_mib", reserve ? json(*reserve / mib) : json()},
                        {"loaded", pool.state == model_state::ready},
                        {"cache_slots", slots}});
}

http_response reset_metrics(const server_parts& parts, const http_request& request) {
  body_of(request);
  parts.log.reset(request.key);
  return json_response({{"status", "ok"}});
}

http_response show_settings(const server_parts& parts, const http_request& /*request*/) {
  return json_response(parts.apis.defaults().values());
}

void erase_setting(json& from, std::string_view key) {
  for (auto item = from.begin(); from.is_object() && item != from.end();)
    item = request_defaults::key_of(item.key()) == key ? from.erase(item) : std::next(item);
}

/// Writes the defaults that `changes` names into the config file, and preserves its other settings.
void save_defaults(const fs::path& config, json changes, const request_defaults& defaults) {
  if (const json nested = changes["sampling"]; nested.is_object()) changes.update(nested);
  changes.erase("sampling");
  json saved;
  try {
    saved = json::parse(read_text_file(config, mib), nullptr, false);
  } catch (const error& problem) {
    throw http_error(409, problem.what());
  }
  if (!saved.is_object())
    throw http_error(409,
                     fmt::format("{} is not plain JSON, as with comments; edit it by hand", config.string()));
  for (const auto& [name, value] : changes.items()) {
    const std::string key(request_defaults::key_of(name));
    if (saved.contains("sampling")) erase_setting(saved["sampling"], key);
    erase_setting(saved, key);
    if (!value.is_null()) saved[key] = defaults.values()[key];
  }
  // The file may hold an API key, so the new file gets the old one's permissions before anything is written.
  const fs::path target = fs::canonical(config);
  staged_file file(target, staged_file::mode::fresh);
  fs::permissions(staged_file::temporary_name(target), fs::status(target).permissions());
  const std::string text = saved.dump(2) + "\n";
  file.append(std::as_bytes(std::span(text)));
  file.commit();
}

void change_defaults(const server_parts& parts, const http_request& request, bool for_good) {
  static std::mutex one_at_a_time;
  const json changes = body_of(request);
  const std::lock_guard lock(one_at_a_time);
  request_defaults defaults = parts.apis.defaults();
  defaults.update(changes);
  if (for_good) save_defaults(parts.options.config, changes, defaults);
  parts.models.set_defaults(defaults);
}

http_response change_settings(const server_parts& parts, const http_request& request) {
  change_defaults(parts, request, false);
  return show_settings(parts, request);
}

http_response config(const server_parts& parts, const http_request& /*request*/) {
  json given = json::object();
  for (const auto& [name, value] : parts.options.given) {
    std::string key = name;
    std::ranges::replace(key, '-', '_');
    // The `before_load` command is hidden like the key, because it may contain a secret too.
    if (!request_defaults::knows(key))
      given[key] = key == "api_key" || key == "before_load" ? "(hidden)" : value;
  }
  const fs::path& file = parts.options.config;
  return json_response({{"file", file.empty() ? json() : json(file.string())},
                        {"options", given},
                        {"settings", parts.apis.defaults().values()}});
}

/// Changes the config file, but only its request defaults. The other options name files and shell commands,
/// which no request may set.
http_response change_config(const server_parts& parts, const http_request& request) {
  if (parts.options.config.empty())
    throw http_error(404, fmt::format("the server has no config file; start it with {}, or post to /settings",
                                      option_name("config", "FILE")));
  change_defaults(parts, request, true);
  return config(parts, request);
}

http_response openapi(const server_parts& /*parts*/, const http_request& /*request*/) {
  static const http_response document = [] {
    json whole = json::object();
    for (const char* part : {
#include "openapi_parts.inc"
         })
      whole.update(json::parse(part), true);
    whole["info"]["version"] = server_version();
    return json_response(whole);
  }();
  return document;
}

}  // namespace

json body_of(const http_request& request) { return request.body.empty() ? json::object() : request.json(); }

void as_unavailable(const std::function<void()>& load) {
  try {
    load();
  } catch (const http_error&) {
    throw;
  } catch (const std::exception&) {
    throw http_error(
        503, fmt::format("cannot load the model: {}", http_error::from(std::current_exception()).what()));
  }
}

void ensure_loaded(const server_parts& parts) {
  as_unavailable([&] { parts.pool.load(parts.options.pool.start_timeout); });
}

route_table control_routes(const server_parts& parts) {
  const auto post = [&](const char* path, operation answer) {
    return route{.method = "POST", .path = path, .handle = handler_for(answer, parts), .controls = true};
  };
  return {
      post("/load", load),
      post("/v1/load", load),
      post("/models/load", load),
      post("/models/unload", unload),
      post("/unload", unload),
      post("/v1/unload", unload),
      post("/v1/vram", set_vram),
      post("/metrics/reset", reset_metrics),
      post("/settings", change_settings),
      post("/config", change_config),
      {"GET", "/settings", handler_for(show_settings, parts)},
      {"GET", "/config", handler_for(config, parts)},
      {.method = "GET", .path = "/openapi.json", .handle = handler_for(openapi, parts), .needs_key = false}};
}

}  // namespace strata::detail::serve

#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <nlohmann/json.hpp>

#include "common/values.hpp"
#include "operations.hpp"
#include "strata/conversations/session_file.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/names.hpp"
#include "strata/os/staged_file.hpp"

namespace strata::app {
namespace {

namespace fs = std::filesystem;
using detail::fail;
using detail::quote;
using json = nlohmann::ordered_json;
using shared_conversation = std::shared_ptr<const detail::conversation>;

json body_of(const http_request& request) { return request.body.empty() ? json::object() : request.json(); }

/// How long `?wait=SECONDS` lets running requests go on.
duration patience_of(const http_request& request) {
  if (!request.query.contains("wait")) return {};
  try {
    return std::chrono::round<duration>(
        std::chrono::duration<double>(parse_real(request.parameter("wait"), 0, 3600)));
  } catch (const usage_error& problem) {
    fail<usage_error>("wait: {}", problem.what());
  }
}

/// A load's failure is the server's, whatever its kind.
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
  as_unavailable([&] { parts.host.load(parts.options.life.start_timeout); });
}

http_reply load(const server_parts& parts, const http_request& request) {
  body_of(request);
  ensure_loaded(parts);
  return json_reply({{"status", "loaded"}, {"model", parts.host.card().name}});
}

http_reply unload(const server_parts& parts, const http_request& request) {
  body_of(request);
  parts.host.unload(patience_of(request));
  return json_reply({{"status", "unloaded"}, {"model", parts.host.card().name}});
}

http_reply set_vram(const server_parts& parts, const http_request& request) {
  const json mebibytes = body_of(request)["reserve_mib"];
  if (!mebibytes.is_null() && !(mebibytes.is_number_unsigned() && mebibytes.get<std::uint64_t>() <= 1U << 30))
    fail<usage_error>("reserve_mib will not do; give a whole number of MiB, or null for that of the start");
  const auto reserve =
      mebibytes.is_null() ? parts.options.life.vram_reserve : mebibytes.get<std::uint64_t>() * detail::mib;
  const duration patience = patience_of(request);
  as_unavailable([&] { parts.host.set_vram_reserve(reserve, patience); });
  const host_report host = parts.host.report();
  int slots = 0;
  for (const engine_report& engine : host.engines) slots += engine.facts.cache_slots;
  return json_reply({{"status", "ok"},
                     {"reserve_mib", reserve ? json(*reserve / detail::mib) : json()},
                     {"loaded", host.state == model_state::ready},
                     {"cache_slots", slots}});
}

http_reply reset_metrics(const server_parts& parts, const http_request& request) {
  body_of(request);
  parts.log.reset();
  return json_reply({{"status", "ok"}});
}

struct session_figures {
  std::size_t tokens = 0;
  std::uint64_t bytes = 0;
};

session_figures save_session(const server_parts& parts, const fs::path& path) {
  const std::deque<request_record> recent = parts.log.recent();
  std::future<shared_conversation> coming;
  detail::conversation_format format;
  parts.host.with_engines([&](int replica, detail::service& engine) {
    if (coming.valid() && (recent.empty() || replica != recent.front().replica)) return;
    const auto promise = std::make_shared<std::promise<shared_conversation>>();
    coming = promise->get_future();
    format = engine.facts().format;
    engine.last_conversation([promise](shared_conversation last) { promise->set_value(std::move(last)); });
  });
  shared_conversation last;
  try {
    if (coming.valid()) last = coming.get();
  } catch (const std::future_error&) {
    throw http_error(503, "the model was unloaded meanwhile; send the conversation again, and then save it");
  }
  if (!last)
    throw http_error(409, "the model holds no conversation to save; send a request first, or send it again");
  detail::create_folder(path.parent_path());
  return {last->tokens.size(),
          detail::write_session(path, *last, format, parts.options.conversations.least_free_disk)};
}

session_figures restore_session(const server_parts& parts, const fs::path& path) {
  const std::string name = quote(path.filename().string());
  std::error_code missing;
  const std::uint64_t bytes = fs::file_size(path, missing);
  if (missing) throw http_error(404, fmt::format("there is no session file {}; save one first", name));
  ensure_loaded(parts);
  const detail::store_options& limits = parts.options.conversations;
  if (bytes + limits.least_free_ram > limits.free_ram())
    throw http_error(
        503,
        fmt::format("RAM is too short for {}; free some, or lower --conversation-cache-min-free-mib", name));
  const host_report host = parts.host.report();
  if (host.engines.empty()) throw http_error(503, "the model was unloaded meanwhile; ask again");
  shared_conversation saved;
  try {
    saved = detail::read_session(path, host.engines.front().facts.format);
  } catch (const error& problem) {
    throw http_error(400, problem.what());
  }
  if (std::ssize(saved->tokens) < limits.least_tokens || (limits.ram_bytes == 0 && limits.folder.empty()))
    throw http_error(
        409,
        fmt::format(
            "{} would not be kept; raise --conversation-cache-mib, or lower --conversation-cache-min-tokens",
            name));
  parts.host.with_engines([&](int /*replica*/, detail::service& engine) { engine.offer(saved); });
  return {saved->tokens.size(), bytes};
}

/// The reply has llama.cpp's fields. Conversations belong to no slot, so any number will do.
http_reply use_session(const server_parts& parts, const http_request& request) {
  if (parts.options.slot_folder.empty())
    throw http_error(501, "session files are off; start the server with --slot-save-path FOLDER");
  const auto slot = parse_integer(request.path.substr(request.path.find('/', 1) + 1), 0, 1 << 20);
  const bool saves = request.parameter("action") == "save";
  if (!saves && request.parameter("action") != "restore")
    fail<usage_error>("the action is {}; add ?action=save or ?action=restore",
                      quote(request.parameter("action")));
  const json given = body_of(request)["filename"];
  const std::string name = given.is_string() ? given.get<std::string>() : "";
  if (!detail::is_plain_file_name(name) || name.starts_with('.') || name.size() > 200)
    fail<usage_error>(
        "filename will not do; give a name of up to 200 bytes, with no folder and no dot at its start");

  const detail::stopwatch watch;
  const session_figures done =
      (saves ? save_session : restore_session)(parts, parts.options.slot_folder / name);
  return json_reply({{"id_slot", slot},
                     {"filename", name},
                     {saves ? "n_saved" : "n_restored", done.tokens},
                     {saves ? "n_written" : "n_read", done.bytes},
                     {"timings", {{saves ? "save_ms" : "restore_ms", 1000 * watch.seconds()}}}});
}

http_reply show_settings(const server_parts& parts, const http_request& /*request*/) {
  return json_reply(parts.apis.defaults().values());
}

void erase_setting(json& from, std::string_view key) {
  for (auto item = from.begin(); from.is_object() && item != from.end();)
    item = request_defaults::key_of(item.key()) == key ? from.erase(item) : std::next(item);
}

/// Writes the defaults that `changes` names into a config file, and keeps all else that it says.
void save_defaults(const fs::path& config, json changes, const request_defaults& defaults) {
  if (const json nested = changes["sampling"]; nested.is_object()) changes.update(nested);
  changes.erase("sampling");
  json saved = json::parse(detail::read_whole_file(config, detail::mib), nullptr, false);
  if (!saved.is_object())
    throw http_error(409, fmt::format("{} is not plain JSON in UTF-8, as with comments; edit it by hand",
                                      config.string()));
  for (const auto& [name, value] : changes.items()) {
    const std::string key(request_defaults::key_of(name));
    if (saved.contains("sampling")) erase_setting(saved["sampling"], key);
    erase_setting(saved, key);
    if (!value.is_null()) saved[key] = defaults.values()[key];
  }
  // The file may hold a key, so the new one is as private as the old before a byte is in it.
  const fs::path target = fs::canonical(config);
  detail::staged_file file(target, detail::staged_file::mode::fresh);
  fs::permissions(detail::staged_file::temporary_name(target), fs::status(target).permissions());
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
  parts.apis.set_defaults(defaults);
}

http_reply change_settings(const server_parts& parts, const http_request& request) {
  change_defaults(parts, request, false);
  return show_settings(parts, request);
}

http_reply config(const server_parts& parts, const http_request& /*request*/) {
  json given = json::object();
  for (const auto& [name, value] : parts.options.given) {
    std::string key = name;
    std::ranges::replace(key, '-', '_');
    // A command may hold a secret too.
    if (!request_defaults::knows(key))
      given[key] = key == "api_key" || key == "before_load" ? "(hidden)" : value;
  }
  const fs::path& file = parts.options.config;
  return json_reply({{"file", file.empty() ? json() : json(file.string())},
                     {"options", given},
                     {"settings", parts.apis.defaults().values()}});
}

/// Only request defaults: the other options name files and commands, which no request may.
http_reply change_config(const server_parts& parts, const http_request& request) {
  if (parts.options.config.empty())
    throw http_error(404, "the server has no config file; start it with --config FILE, or post to /settings");
  change_defaults(parts, request, true);
  return config(parts, request);
}

http_reply openapi(const server_parts& /*parts*/, const http_request& /*request*/) {
  static const http_reply document = [] {
    json whole = json::object();
    for (const char* part : {
#include "openapi_parts.inc"
         })
      whole.update(json::parse(part), true);
    whole["info"]["version"] = server_version();
    return json_reply(whole);
  }();
  return document;
}

}  // namespace

route_table control_routes(const server_parts& parts) {
  const auto post = [&](const char* path, operation answer) {
    return route{.method = "POST", .path = path, .handle = handler_for(answer, parts), .controls = true};
  };
  return {
      post("/load", load),
      post("/v1/load", load),
      post("/unload", unload),
      post("/v1/unload", unload),
      post("/v1/vram", set_vram),
      post("/metrics/reset", reset_metrics),
      post("/slots/*", use_session),
      post("/settings", change_settings),
      post("/config", change_config),
      {"GET", "/settings", handler_for(show_settings, parts)},
      {"GET", "/config", handler_for(config, parts)},
      {.method = "GET", .path = "/openapi.json", .handle = handler_for(openapi, parts), .needs_key = false}};
}

}  // namespace strata::app

// llama.cpp's POST /slots/N, which saves a conversation's KV cache to a named session file or restores it.
// Each file belongs to the API key that saved it.

#include <fmt/core.h>

#include <future>
#include <nlohmann/json.hpp>

#include "server_parts.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/gguf/names.hpp"
#include "strata/kv/session_file.hpp"
#include "strata/model/identity.hpp"
#include "strata/runtime/snapshot_formats.hpp"

namespace strata::detail::serve {
namespace {

namespace fs = std::filesystem;
using shared_snapshot = std::shared_ptr<const kv_snapshot>;

/// The model's portable identities. Each is computed on first use, because that reads the model.
struct portable_identities {
  std::shared_future<std::string> whole, without_draft_file;
};

/// The arguments of one save or restore.
struct session_request {
  const server_parts& parts;
  fs::path path;
  const std::string& key;
  const portable_identities& identities;
};

/// A file that was saved without an API key belongs to everyone. So does a file whose header is unreadable,
/// since it holds nothing usable.
bool belongs_to_another_key(const session_request& asked) {
  try {
    const std::string owner = read_session_origin(asked.path).owner.key;
    return !owner.empty() && owner != asked.key;
  } catch (const error&) {
    return false;
  }
}

/// Reads a session file, and makes the requesting API key its owner. The file may have been saved by /slots
/// or by the prefix cache, or be in version 1 of the format. If it lacks the engine's draft layer, that
/// layer's part is filled with zeros, which changes drafts but no answer.
shared_snapshot read_named_session(const session_request& asked, const snapshot_format& engine_format) {
  const auto& model = asked.parts.model;
  const session_origin origin = read_session_origin(asked.path);
  const bool drafted = has_draft_layer(origin.layout);
  snapshot_format format =
      drafted ? engine_format : without_draft_layer(engine_format, model.description, model.options);
  const auto& identity = drafted ? asked.identities.whole : asked.identities.without_draft_file;
  if (origin.version == 1) {
    format.model = version_1_digest_of(*model.description.files.front());
  } else if (origin.model.starts_with(format.model) || origin.model.ends_with(identity.get())) {
    format.model = origin.model;
  }
  auto saved = std::make_shared<kv_snapshot>(*read_padded_session(asked.path, format, engine_format));
  saved->owner.key = asked.key;
  return saved;
}

struct session_figures {
  std::size_t tokens = 0;
  std::uint64_t bytes = 0;
};

session_figures save_session(const session_request& asked) {
  const server_parts& parts = asked.parts;
  if (belongs_to_another_key(asked))
    throw http_error(
        409, fmt::format("the name {} is taken; choose another", quote(asked.path.filename().string())));
  const std::deque<request_record> recent = parts.log.recent(asked.key);
  std::future<shared_snapshot> coming;
  snapshot_format format;
  parts.pool.with_engines([&](int replica, service& engine) {
    if (coming.valid() && (recent.empty() || replica != recent.front().replica)) return;
    const auto promise = std::make_shared<std::promise<shared_snapshot>>();
    coming = promise->get_future();
    format = engine.facts().format;
    engine.last_conversation(asked.key,
                             [promise](shared_snapshot last) { promise->set_value(std::move(last)); });
  });
  shared_snapshot last;
  try {
    if (coming.valid()) last = coming.get();
  } catch (const std::future_error&) {
    throw http_error(503, "the model was unloaded meanwhile; send the conversation again, and then save it");
  }
  if (!last)
    throw http_error(409, "the model holds no conversation to save; send a request first, or send it again");
  // Store the portable identity after the local one. A restore with the same model files then matches the
  // local identity, and need not read the model.
  format.model += ' ' + asked.identities.whole.get();
  return {last->tokens.size(),
          write_session(asked.path, *last, format, parts.options.conversations.least_free_disk)};
}

session_figures restore_session(const session_request& asked) {
  const server_parts& parts = asked.parts;
  const std::string name = quote(asked.path.filename().string());
  std::error_code missing;
  const std::uint64_t bytes = fs::file_size(asked.path, missing);
  if (missing || belongs_to_another_key(asked))
    throw http_error(404, fmt::format("there is no session file {}; save one first", name));
  ensure_loaded(parts);
  const prefix_cache_options& limits = parts.options.conversations;
  if (bytes + limits.least_free_ram > limits.free_ram())
    throw http_error(503, fmt::format("RAM is too short for {}; free some, or lower {}", name,
                                      option_name("least_free_ram")));
  const pool_report pool = parts.pool.report();
  if (pool.engines.empty()) throw http_error(503, "the model was unloaded meanwhile; ask again");
  shared_snapshot saved;
  try {
    saved = read_named_session(asked, pool.engines.front().facts.format);
  } catch (const error& problem) {
    throw http_error(400, problem.what());
  }
  if (std::ssize(saved->tokens) < limits.least_tokens || (limits.ram_bytes == 0 && limits.folder.empty()))
    throw http_error(409, fmt::format("{} would not be kept; raise {}, or lower {}", name,
                                      option_name("conversation_cache_mib"),
                                      option_name("conversation_cache_min_tokens")));
  parts.pool.with_engines([&](int /*replica*/, service& engine) { engine.offer(saved); });
  return {saved->tokens.size(), bytes};
}

/// The response has llama.cpp's fields. Conversations are not tied to slots here, so any slot number is
/// accepted.
http_response use_session(const server_parts& parts, const http_request& request,
                          const portable_identities& identities) {
  if (parts.options.slot_folder.empty())
    throw http_error(
        501, "session files are off; start the server with " + option_name("slot_save_path", "FOLDER"));
  const auto slot = parse_integer(request.path.substr(request.path.find('/', 1) + 1), 0, 1 << 20);
  const bool saves = request.parameter("action") == "save";
  if (!saves && request.parameter("action") != "restore")
    fail<usage_error>("the action is {}; add ?action=save or ?action=restore",
                      quote(request.parameter("action")));
  const json given = body_of(request)["filename"];
  const std::string name = given.is_string() ? given.get<std::string>() : "";
  if (!is_plain_file_name(name) || name.starts_with('.') || name.size() > 200)
    fail<usage_error>(
        "filename will not do; give a name of up to 200 bytes, with no folder and no dot at its start");

  const stopwatch watch;
  const session_figures done = (saves ? save_session : restore_session)(
      {parts, parts.options.slot_folder / name, request.key, identities});
  return json_response({{"id_slot", slot},
                        {"filename", name},
                        {saves ? "n_saved" : "n_restored", done.tokens},
                        {saves ? "n_written" : "n_read", done.bytes},
                        {"timings", {{saves ? "save_ms" : "restore_ms", 1000 * watch.seconds()}}}});
}

portable_identities identities_of(const server_parts& parts) {
  const auto& model = parts.model;
  const std::shared_future<std::string> whole = std::async(
      std::launch::deferred, [&model] { return portable_identity_of(model.description, model.options); });
  if (model.description.files.size() == 1) return {whole, whole};
  return {whole, std::async(std::launch::deferred, [&model] {
            return portable_identity_of(without_draft_file(model.description), model.options);
          })};
}

}  // namespace

route_table session_routes(const server_parts& parts) {
  const portable_identities identities = identities_of(parts);
  const auto one_at_a_time =
      std::make_shared<std::mutex>();  // Keeps a file's owner from changing between the check and the use.
  const auto handle = [=](const http_request& request, const std::shared_ptr<responder>& out) {
    const std::lock_guard turn(*one_at_a_time);
    out->send(use_session(parts, request, identities));
  };
  return {{.method = "POST", .path = "/slots/*", .handle = handle, .controls = true}};
}

}  // namespace strata::detail::serve

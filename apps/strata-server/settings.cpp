#include "settings.hpp"

#include <algorithm>
#include <future>

#include "common/config_file.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/cores.hpp"
#include "strata/serve/http/access_control.hpp"
#include "strata/serve/prefix_cache_disk.hpp"
#include "strata/text/text_file.hpp"

namespace strata::app {
namespace {

using detail::fail;
using serve::duration;
using text = std::string_view;
using options = program_options;

int whole(text value, int least, int most) {
  return static_cast<int>(detail::parse_count(value, least, most));
}

std::uint64_t mebibytes(text value) { return whole(value, 0, 1 << 30) * detail::mib; }

duration seconds(text value, double least) {
  return std::chrono::round<duration>(
      std::chrono::duration<double>(detail::parse_seconds(value, least, 1e7)));
}

bool is_on(text value) { return detail::parse_choice(value, "off|on") == 1; }

std::vector<std::string> list(text value) {
  std::vector<std::string> items;
  for (const text item : detail::split(value, ','))
    if (!item.empty()) items.emplace_back(item);
  return items;
}

std::vector<std::string> keys(text value) {
  std::vector<std::string> items;
  for (const text item : detail::split(value, ','))
    if (const text key = serve::bare_key(item); !key.empty()) items.emplace_back(key);
  if (items.empty()) fail<usage_error>("the key is empty; give one, or leave the option out");
  return items;
}

std::vector<std::string> keys_in_file(text path) {
  const std::string lines = read_settings_file(path);
  std::vector<std::string> items;
  for (const text line : detail::split(lines, '\n'))
    if (const text key = serve::bare_key(line); !key.empty() && !key.starts_with('#'))
      items.push_back(detail::decode_text(std::string(key), path));
  if (items.empty()) fail<usage_error>("{} holds no key; write one on each line", path);
  return items;
}

/// Parses a list of web origins into the form that browsers send: lower case, with no slash at the end.
std::vector<std::string> origins(text value, bool may_be_any) {
  std::vector<std::string> items = list(detail::lower_case(value));
  for (std::string& item : items) {
    if (item.find("://") == std::string::npos && (item != "*" || !may_be_any))
      fail<usage_error>("{} is not an origin; give one such as https://chat.example.com",
                        detail::quote(item));
    if (item.ends_with('/')) item.pop_back();
  }
  return items;
}

std::vector<int> spare_cpus(text value) {
  const std::string word = detail::lower_case(value);
  if (word == "off") return {};
  if (word == "auto") return {detail::physical_cores().back()};
  constexpr int last_cpu = 4095;
  std::vector<int> cpus;
  for (const text range : detail::split(value, ',')) {
    const std::size_t dash = range.find('-');
    const int first = whole(range.substr(0, dash), 0, last_cpu);
    const int last = dash == text::npos ? first : whole(range.substr(dash + 1), first, last_cpu);
    for (int cpu = first; cpu <= last; ++cpu) cpus.push_back(cpu);
  }
  for (const int cpu : cpus)
    if (!std::async(std::launch::async, detail::pin_this_thread, cpu).get())
      fail<usage_error>("CPU {} is not one that this program may use; name another, or give auto", cpu);
  return cpus;
}

std::filesystem::path conversation_folder(text value) {
  const std::string word = detail::lower_case(value);
  if (word == "none") return {};
  return word == "auto" ? serve::auto_conversation_folder() : value;
}

constexpr server_setting settings[] = {
    {"model", "MODEL", "", "The model, in place of the first argument",
     [](text v, options& o) { o.model = v; }},
    {"config", "FILE", "", "A JSON file of settings", [](text v, options& o) { o.config = v; }},
    {"model-name", "NAME", "", "The model's name in the APIs; by default its file's name",
     [](text v, options& o) { o.model_name = v; }},
    {"aliases", "NAME,...", "", "More names to list the model under",
     [](text v, options& o) { o.aliases = list(v); }},
    {"chat-template", "FILE", "", "A Jinja template to use instead of the model's",
     [](text v, options& o) { o.chat_template = v; }},
    {"models", "MODEL,...", "", "More models to offer; a request loads the one that it names",
     [](text v, options& o) { o.models = list(v); }},
    {"models-dir", "FOLDER", "", "Offers every GGUF model in this folder and those under it",
     [](text v, options& o) { o.models_folder = v; }},
    {"models-max", "N", "4", "The most models that are loaded at once; 0 is as many as fit",
     [](text v, options& o) { o.pool.most_loaded = whole(v, 0, 1024); }},

    {"host", "ADDRESS", "127.0.0.1", "Where to listen; beyond this machine it needs a key",
     [](text v, options& o) {
       o.network.host = v.starts_with('[') && v.ends_with(']') ? v.substr(1, v.size() - 2) : v;
     }},
    {"port", "N", "8080", "The port; 0 takes a free one",
     [](text v, options& o) { o.network.port = whole(v, 0, 65535); }},
    {"api-key", "KEY,...", "", "Keys, one of which every client must send",
     [](text v, options& o) { o.network.keys = keys(v); }},
    {"api-key-file", "FILE", "", "A file of more keys, one on each line; # begins a comment line",
     [](text v, options& o) { o.keys_from_file = keys_in_file(v); }},
    {"allow-keyless", "off|on", "off", "Listen beyond this machine with no key",
     [](text v, options& o) { o.network.allow_keyless = is_on(v); }},
    {"allowed-hosts", "NAME,...", "",
     "Names by which a keyless server may be reached; .example.com covers a domain",
     [](text v, options& o) { o.network.allowed_hosts = list(detail::lower_case(v)); }},
    {"cors-origins", "ORIGIN,...", "", "Web pages that may use the models; * is any",
     [](text v, options& o) { o.network.cors_origins = origins(v, true); }},
    {"trusted-origins", "ORIGIN,...", "", "Web pages that may do all that the server's own page does",
     [](text v, options& o) { o.network.trusted_origins = origins(v, false); }},
    {"max-body", "SIZE", "32M",
     "The largest request body; its default is quadrupled if a model sees pictures",
     [](text v, options& o) { o.network.max_body = detail::parse_bytes(v); }},
    {"max-connections", "N", "512", "The most connections open at once",
     [](text v, options& o) { o.network.max_connections = whole(v, 1, 65536); }},
    {"max-queue", "N", "64", "Requests that may wait for a slot",
     [](text v, options& o) { o.pool.max_queue = whole(v, 0, 65536); }},
    {"header-timeout", "SECONDS", "10", "The time for a request's headers to arrive",
     [](text v, options& o) { o.network.header_timeout = seconds(v, 0.1); }},
    {"stall-timeout", "SECONDS", "120", "How long a client may send nothing, or read nothing",
     [](text v, options& o) { o.network.stall_timeout = seconds(v, 0.1); }},
    {"keep-alive", "SECONDS", "5", "The interval of keep-alive events in a silent stream",
     [](text v, options& o) { o.network.keep_alive = seconds(v, 0.01); }},

    {"lazy", "off|on", "off", "Load the model at the first request",
     [](text v, options& o) { o.pool.lazy = is_on(v); }},
    {"idle-unload", "SECONDS", "0", "Unload a model after this long without a request; 0 is never",
     [](text v, options& o) { o.pool.idle_unload = seconds(v, 0); }},
    {"start-timeout", "SECONDS", "600", "How long requests wait for the model to load",
     [](text v, options& o) { o.pool.start_timeout = seconds(v, 0.1); }},
    {"before-load", "COMMAND", "", "A shell command to run before each load, such as one that frees the GPU",
     [](text v, options& o) { o.pool.before_load = v; }},
    {"min-free-vram-mib", "N", "0", "Refuse to load unless this much VRAM is free",
     [](text v, options& o) { o.pool.least_free_vram = mebibytes(v); }},
    {"vram-reserve-mib", "N", "", "VRAM to leave to other programs; by default 700",
     [](text v, options& o) { o.pool.vram_reserve = mebibytes(v); }},
    {"shutdown-grace", "SECONDS", "3", "How long running requests may go on after a signal to stop",
     [](text v, options& o) { o.pool.shutdown_grace = seconds(v, 0); }},
    {"prevent-sleep", "off|on", "on", "Keep Windows awake while requests run or wait",
     [](text v, options& o) { o.pool.prevent_sleep = is_on(v); }},
    {"replicas", "N", "1", "Copies of the engine, each on its own GPUs and cores",
     [](text v, options& o) { o.pool.replicas = whole(v, 1, 64); }},
    {"aux-cpus", "CPU,...", "off",
     "Logical CPUs for the server's own threads, such as 6-7; auto is the last core",
     [](text v, options& o) { o.aux_cpus = spare_cpus(v); }},

    {"conversation-cache-mib", "N", "",
     "RAM for the prefix cache; by default 40% of what is spare, up to 8 GiB",
     [](text v, options& o) { o.conversations.ram_bytes = mebibytes(v); }},
    {"conversation-cache-min-tokens", "N", "0", "The prefix cache skips shorter conversations",
     [](text v, options& o) { o.conversations.least_tokens = whole(v, 0, 1 << 30); }},
    {"conversation-cache-min-free-mib", "N", "1024", "RAM that the prefix cache leaves free",
     [](text v, options& o) { o.conversations.least_free_ram = mebibytes(v); }},
    {"conversation-folder", "FOLDER", "",
     "Keeps conversations there across restarts; auto is strata/conversations in the user's cache folder, "
     "and none uses no disk; by default none outlives the server",
     [](text v, options& o) { o.conversations.folder = conversation_folder(v); }},
    {"conversation-disk", "SIZE", "32G", "The most that the prefix cache takes on disk",
     [](text v, options& o) { o.conversations.disk_bytes = detail::parse_bytes(v); }},
    {"min-free-disk", "SIZE", "4G", "Disk space that the prefix cache and session files leave free",
     [](text v, options& o) { o.conversations.least_free_disk = detail::parse_bytes(v); }},
    {"slot-save-path", "FOLDER", "", "Where /slots saves and restores session files",
     [](text v, options& o) { o.slot_folder = v; }},

    {"mcp-config", "FILE", "", "MCP tool servers for the web chat",
     [](text v, options& o) { o.mcp_config = v; }},
    {"open", "off|on", "off", "Open the web app in a browser",
     [](text v, options& o) { o.open_browser = is_on(v); }},
};

}  // namespace

program_options::program_options() {
  engine.batch = 0;
  for (const server_setting& setting : settings)
    if (!setting.fallback.empty()) setting.parse(setting.fallback, *this);
}

std::span<const server_setting> server_settings() { return settings; }

}  // namespace strata::app

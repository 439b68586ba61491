#include "common/switching_config.hpp"

#include <nlohmann/json.hpp>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/paths.hpp"
#include "strata/text/text_file.hpp"

namespace strata::app {
namespace {

namespace fs = std::filesystem;
using detail::fail;
using nlohmann::json;

constexpr std::uint64_t largest_config = detail::mib;
constexpr int deepest_config = 32;
constexpr std::size_t most_settings = 1000;
constexpr int format_version = 1;

[[noreturn]] void reject(std::string_view key, std::string_view expectation) {
  fail<usage_error>("{} must be {}; correct it", detail::quote(key), expectation);
}

json parse(const std::string& text) {
  const auto limit_depth = [](int depth, json::parse_event_t /*event*/, json& /*value*/) {
    if (depth > deepest_config)
      fail<usage_error>("it nests deeper than {} levels; correct it", deepest_config);
    return true;
  };
  try {
    return json::parse(text, limit_depth, true, true);
  } catch (const json::parse_error& problem) {
    const std::string_view before = std::string_view(text).substr(0, problem.byte - 1);
    fail<usage_error>(
        "line {} is not valid JSON in UTF-8; correct it, writing each \\ of a path as \\\\ or /",
        std::count(before.begin(), before.end(), '\n') + 1);
  } catch (const json::out_of_range&) {
    fail<usage_error>("it holds a number that is too large; correct it");
  }
}

/// Lists are joined by commas, and objects stay JSON.
std::string as_text(const json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return value.dump();
  std::string joined;
  for (const json& element : value) joined += (joined.empty() ? "" : ",") + as_text(element);
  return joined;
}

/// A program and its arguments, as one line for the shell.
std::string as_command(const json& words) {
  constexpr bool windows = fs::path::preferred_separator == '\\';
  constexpr char mark = windows ? '"' : '\'';
  std::string line;
  for (const json& word : words) {
    line += line.empty() ? std::string{mark} : std::string{' ', mark};
    for (const char c : as_text(word)) line += c != mark ? std::string{c} : windows ? "\"\"" : "'\\''";
    line += mark;
  }
  return line;
}

/// [{"gpus": [0, 1]}, {"gpus": [2, 3]}] means the cards 0 to 3, cut in two.
void flatten_replicas(json& root) {
  const json groups = root.value("replicas", json());
  if (groups.is_boolean() || groups == 0 || (groups.is_array() && groups.empty())) root.erase("replicas");
  if (!groups.is_array() || groups.empty()) return;
  json cards = json::array();
  for (const json& group : groups) {
    const json own = group.is_object() ? group.value("gpus", json()) : group;
    if (own.empty() || (group.is_object() && group.size() > 1) ||
        (!cards.empty() && own.size() != cards[0].size()))
      reject("replicas", "a number, or equal groups of \"gpus\" with no settings of their own");
    cards.push_back(own);
  }
  root["gpu"] = cards;
  root["replicas"] = groups.size();
}

/// Removes `key` from `root`. An empty one of its `kind` if it is not there.
json take(json& root, const char* key, json::value_t kind, std::string_view expectation) {
  json value = root.value(key, json());
  root.erase(key);
  if (value.is_null()) value = json(kind);
  if (value.type() != kind) reject(key, expectation);
  return value;
}

void add_items(const json& settings, const fs::path& path, std::vector<config_file::item>& items) {
  for (const auto& [key, value] : settings.get_ref<const json::object_t&>()) {
    if (value.is_null() || (value.is_object() && value.empty())) continue;
    std::string text = key == "before_load" && value.is_array() ? as_command(value) : as_text(value);
    // The tool servers are read from the file itself, by the part that runs them.
    if (key == "mcp_servers" || key == "mcpServers") text = fs::absolute(path).string();
    if (!text.empty()) items.push_back({key, std::move(text), value.is_boolean()});
  }
}

void read_into(config_file& config, const fs::path& path) {
  json root = parse(detail::read_text_file(path, largest_config));
  if (!root.is_object()) fail<usage_error>("it must hold one JSON object; correct it");
  if (root.value("version", json(format_version)) != format_version)
    reject("version", fmt::format("{} for this release", format_version));
  root.erase("version");

  using kind = json::value_t;
  config.theirs = root.contains("exe") || root.contains("args");
  config.base = path.parent_path() / detail::parse_path(as_text(take(root, "cwd", kind::string, "a folder")));
  for (const json& word : take(root, "args", kind::array, "a list"))
    config.arguments.push_back(as_text(word));
  const json variables = take(root, "env", kind::object, "an object");
  for (const auto& [name, value] : variables.get_ref<const json::object_t&>())
    if (!value.is_null()) config.variables[name] = as_text(value);
  flatten_replicas(root);
  add_items(take(root, "sampling", kind::object, "an object"), path, config.items);
  add_items(root, path, config.items);
  if (config.arguments.size() + config.items.size() + config.variables.size() > most_settings)
    fail<usage_error>("it has more than {} arguments, keys and variables; check that it is a config",
                      most_settings);
}

}  // namespace

config_file::config_file(const fs::path& path) {
  try {
    read_into(*this, path);
  } catch (const usage_error& problem) {
    fail<usage_error>("{}: {}", path.string(), problem.what());
  } catch (const error& problem) {
    throw usage_error(problem.what());
  }
}

std::string read_as_strict_json(const fs::path& path) {
  const std::string text = detail::read_text_file(path, largest_config);
  try {
    return parse(text).dump();
  } catch (const usage_error& problem) {
    fail("{}: {}", path.string(), problem.what());
  }
}

}  // namespace strata::app

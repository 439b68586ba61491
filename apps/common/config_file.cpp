#include "common/config_file.hpp"

#include <nlohmann/json.hpp>

#include "strata/core/fail.hpp"
#include "strata/core/sizes.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/file.hpp"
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

/// Removes `key` from `root` and returns its value, or an empty value of type `kind` if it is absent.
json take(json& root, const char* key, json::value_t kind, std::string_view expectation) {
  json value = root.value(key, json());
  root.erase(key);
  if (value.is_null()) value = json(kind);
  if (value.type() != kind) reject(key, expectation);
  return value;
}

void add_keys(const json& settings, std::vector<raw_option>& keys) {
  for (const auto& [key, value] : settings.get_ref<const json::object_t&>()) {
    if (key.find_first_of("$_#/") == 0) continue;  // A note for an editor or a reader, such as "$schema".
    if (value.is_null() || (value.is_object() && value.empty())) continue;
    // A breaker may itself be a comma, so that list stays JSON.
    const bool stays_json =
        value.is_array() && (key == "dry_sequence_breakers" || key == "dry-sequence-breakers");
    if (std::string text = stays_json ? value.dump() : config_text(value); !text.empty())
      keys.push_back({key, name_style::key, std::move(text), value.is_boolean()});
  }
}

void read_into(config_file& config, const fs::path& path, const std::function<void(json&)>& rewrite) {
  json root = parse(read_settings_file(path));
  if (!root.is_object()) fail<usage_error>("it must hold one JSON object; correct it");
  if (root.value("version", json(format_version)) != format_version)
    reject("version", fmt::format("{} for this release", format_version));
  root.erase("version");
  rewrite(root);

  using kind = json::value_t;
  config.base =
      path.parent_path() / detail::parse_path(config_text(take(root, "cwd", kind::string, "a folder")));
  for (const json& word : take(root, "args", kind::array, "a list"))
    config.arguments.push_back(config_text(word));
  const json variables = take(root, "env", kind::object, "an object");
  for (const auto& [name, value] : variables.get_ref<const json::object_t&>())
    if (!value.is_null()) config.variables[name] = config_text(value);
  add_keys(take(root, "sampling", kind::object, "an object"), config.keys);
  add_keys(root, config.keys);
  if (config.arguments.size() + config.keys.size() + config.variables.size() > most_settings)
    fail<usage_error>("it has more than {} arguments, keys and variables; check that it is a config",
                      most_settings);
}

}  // namespace

std::string config_text(const json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_array()) return value.dump();
  std::string joined;
  for (const json& element : value) joined += (joined.empty() ? "" : ",") + config_text(element);
  return joined;
}

config_file::config_file(const fs::path& path, const std::function<void(json&)>& rewrite) {
  try {
    read_into(*this, path, rewrite);
  } catch (const usage_error& problem) {
    fail<usage_error>("{}: {}", path.string(), problem.what());
  } catch (const error& problem) {
    throw usage_error(problem.what());
  }
}

std::string read_settings_file(const fs::path& path) {
  const std::string bytes = detail::read_whole_file(path, largest_config);
  return bytes.find('\0') == std::string::npos ? bytes : detail::decode_text(bytes, path);
}

std::string read_as_strict_json(const fs::path& path) {
  const std::string text = read_settings_file(path);
  try {
    return parse(text).dump();
  } catch (const usage_error& problem) {
    fail("{}: {}", path.string(), problem.what());
  }
}

}  // namespace strata::app

#include "common/foreign_options.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/config_file.hpp"
#include "common/foreign_table.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"

namespace strata::app {
namespace {

struct listed_name {
  std::string name;
  const foreign_rule* rule;
};

/// The table's names that can be written in `style`, in the table's order. A long flag is also a config key.
std::vector<listed_name> listed_names(name_style style) {
  std::vector<listed_name> names;
  for (const foreign_section& section : foreign_table())
    for (const foreign_rule& rule : section.rules)
      for (const std::string_view name : detail::split(rule.names, ' ')) {
        const name_style own = name.starts_with('-')         ? name_style::flag
                               : name.starts_with("STRATA_") ? name_style::variable
                                                             : name_style::key;
        if (own == style) names.push_back({std::string(name), &rule});
        if (style == name_style::key && name.starts_with("--"))
          names.push_back({spell_name(name.substr(2), style), &rule});
      }
  return names;
}

/// The rules that list `name`, in the table's order.
std::vector<const foreign_rule*> find_rules(std::string_view name, name_style style) {
  const std::string wanted = normalise_name(name);
  std::vector<const foreign_rule*> rules;
  for (const listed_name& listed : listed_names(style))
    if (normalise_name(listed.name) == wanted) rules.push_back(listed.rule);
  return rules;
}

/// Whether `given` is a config key such as `"mmap_experts": false`. Its flag takes no value and acts by being
/// present, so false means the same as leaving the key out.
bool is_disabled_switch(const raw_option& given, offered_options offered) {
  if (!given.is_boolean || given.value != "false" || find_option(offered, given.name, given.style) != nullptr)
    return false;
  const auto rules = find_rules(spell_name(given.name, name_style::flag), name_style::flag);
  return !rules.empty() && rules.back()->takes.empty();
}

const std::string& shown_name(const raw_option& given) {
  return given.origin.empty() ? given.name : given.origin;
}

bool lists_values(const foreign_rule& rule) {
  return !rule.takes.empty() && detail::lower_case(rule.takes) == rule.takes;
}

/// Such a rule yields to a program that has an option of that name, as strata-cli has --path.
bool ignores_every_value(const foreign_rule& rule) {
  return rule.remark.starts_with("has no effect") && !lists_values(rule) && rule.convert == nullptr;
}

/// Our value for `given`, or nothing if the rule does not match its value.
std::optional<std::string> match(const foreign_rule& rule, const raw_option& given,
                                 const option_source& source) {
  if (lists_values(rule) && !detail::is_among(detail::lower_case(given.value), rule.takes))
    return std::nullopt;
  if (rule.convert == nullptr) return given.value;
  try {
    return rule.convert(source.resolve_path(given.value, rule.takes));
  } catch (const error& problem) {
    detail::fail<usage_error>("{}{}: {}", shown_name(given), source.place, problem.what());
  }
}

/// The first of `targets`, which are joined by '|', that the program offers and may be set this way.
const offered_option* first_offered(std::string_view targets, offered_options offered, bool is_typed) {
  for (const std::string_view target : detail::split(targets, '|'))
    if (const offered_option* option = find_option(offered, target, name_style::key);
        option != nullptr && (option->ambient || is_typed))
      return option;
  return nullptr;
}

/// Expands `rule.becomes` for `given`, whose converted value is `value`.
std::vector<raw_option> apply_rule(const foreign_rule& rule, const raw_option& given,
                                   const std::string& value, offered_options offered, bool is_typed,
                                   collected_options& out) {
  if (rule.remark.starts_with("is refused"))
    detail::fail<usage_error>("{} {}", shown_name(given), rule.remark);
  std::vector<raw_option> own;
  for (const std::string_view setting : detail::split(rule.becomes, ' ')) {
    if (setting.empty()) continue;
    const std::size_t equals = setting.find('=');
    std::string_view targets = setting.substr(0, equals);
    std::string text(equals == std::string_view::npos ? "{}" : setting.substr(equals + 1));
    if (const std::size_t hole = text.find("{}"); hole != std::string::npos) text.replace(hole, 2, value);
    if (detail::lower_case(targets) != targets) {
      out.exports.emplace(targets, text);
      continue;
    }
    const bool appends = targets.ends_with('+');
    targets.remove_suffix(appends ? 1 : 0);
    const offered_option* option = first_offered(targets, offered, is_typed);
    if (option == nullptr && is_typed) out.notes.push_back(given.name + " has no effect on this command");
    if (option == nullptr) return own;

    own.push_back({.name = spell_name(option->name, given.style),
                   .style = given.style,
                   .value = std::move(text),
                   .appends = appends,
                   .origin = shown_name(given)});
  }
  if (!rule.remark.empty()) out.notes.push_back(fmt::format("{} {}", shown_name(given), rule.remark));
  return own;
}

/// Quotes a program and its arguments as one line for the shell.
std::string as_command(const nlohmann::json& words) {
  constexpr bool windows = std::filesystem::path::preferred_separator == '\\';
  constexpr char mark = windows ? '"' : '\'';
  std::string line;
  for (const nlohmann::json& word : words) {
    line += line.empty() ? std::string{mark} : std::string{' ', mark};
    for (const char c : config_text(word)) line += c != mark ? std::string{c} : windows ? "\"\"" : "'\\''";
    line += mark;
  }
  return line;
}

/// Turns "replicas": [{"gpus": [0, 1]}, {"gpus": [2, 3]}] into two replicas over the GPUs 0 to 3.
void flatten_replicas(nlohmann::json& root) {
  const nlohmann::json groups = root.value("replicas", nlohmann::json());
  if (groups.is_boolean() || groups == 0 || (groups.is_array() && groups.empty())) root.erase("replicas");
  if (!groups.is_array() || groups.empty()) return;
  nlohmann::json cards = nlohmann::json::array();
  for (const nlohmann::json& group : groups) {
    const nlohmann::json own = group.is_object() ? group.value("gpus", nlohmann::json()) : group;
    if (own.empty() || (group.is_object() && group.size() > 1) ||
        (!cards.empty() && own.size() != cards[0].size()))
      detail::fail<usage_error>(
          "\"replicas\" must be a number, or equal groups of \"gpus\" with no settings of their own; correct "
          "it");
    cards.push_back(own);
  }
  root["gpu"] = cards;
  root["replicas"] = groups.size();
}

}  // namespace

std::vector<raw_option> translate_foreign(const raw_option& given, offered_options offered,
                                          const option_source& source, collected_options& out) {
  if (is_disabled_switch(given, offered)) return {};
  const bool is_ours = find_option(offered, given.name, given.style) != nullptr;
  for (const foreign_rule* rule : find_rules(given.name, given.style)) {
    if (is_ours && ignores_every_value(*rule)) continue;
    if (const std::optional<std::string> value = match(*rule, given, source))
      return apply_rule(*rule, given, *value, offered, source.is_typed(given.style), out);
  }
  return {given};
}

std::vector<raw_option> llama_variables(const std::map<std::string, std::string>& environment) {
  std::vector<raw_option> keys;
  for (const auto& [variable, value] : environment) {
    std::string flag = flag_of_llama_variable(variable);
    if (flag.empty() || value.empty()) continue;
    const auto rules = find_rules("--" + flag, name_style::flag);
    const bool has_opposite = !find_rules("--no-" + flag, name_style::flag).empty();
    const bool is_switch = has_opposite || (!rules.empty() && rules.back()->takes.empty());
    if (is_switch && detail::is_among(detail::lower_case(value), "0|false|off|disabled")) {
      if (!has_opposite) continue;
      flag.insert(0, "no-");
    }
    keys.push_back({.name = flag, .style = name_style::key, .value = value, .origin = variable});
  }
  return keys;
}

void join_hub_file(std::vector<given_option>& options) {
  constexpr std::string_view hub = "hf:", file_only = "hf::";
  std::optional<given_option> file;
  std::erase_if(options, [&](const given_option& option) {
    const bool is_file = option.name == "model" && option.value.starts_with(file_only);
    if (is_file) file = option;
    return is_file;
  });
  if (!file) return;
  const given_option* model = last_given(options, "model");
  if (model == nullptr || !model->value.starts_with(hub))
    detail::fail<usage_error>("{} names a file in a repository; give that with -hf", file->origin);
  file->value.replace(0, file_only.size() - 1, model->value.substr(0, model->value.find(':', hub.size())));
  options.push_back(*file);
}

bool translate_foreign_config(nlohmann::json& root, const std::filesystem::path& path) {
  flatten_replicas(root);
  if (const auto command = root.find("before_load"); command != root.end() && command->is_array())
    *command = as_command(*command);
  // The MCP client reads the servers from the file itself, so these keys become the file's path.
  for (const char* key : {"mcp_servers", "mcpServers"})
    if (const auto servers = root.find(key);
        servers != root.end() && (servers->is_array() || !servers->empty()))
      *servers = std::filesystem::absolute(path).string();
  return root.contains("exe") || root.contains("args");
}

std::size_t count_foreign_values(const std::string& flag, const std::string* next) {
  const auto rules = find_rules(flag, name_style::flag);
  if (rules.empty()) return next != nullptr ? 1 : 0;
  const std::string_view takes = rules.back()->takes;
  if (!takes.starts_with('[')) return takes.empty() ? 0 : detail::split(takes, ' ').size();
  return next != nullptr && detail::is_among(*next, "on|off|auto|0|1|2|3|4|5|6|7|8") ? 1 : 0;
}

void sort_foreign_variables(std::vector<raw_option>& variables) {
  const std::vector<listed_name> listed = listed_names(name_style::variable);
  std::ranges::sort(variables, {}, [&](const raw_option& variable) {
    const auto rules = find_rules(variable.name, name_style::variable);
    const auto first = std::ranges::find(listed, rules.empty() ? nullptr : rules.front(), &listed_name::rule);
    return std::pair(first - listed.begin(), variable.name);
  });
}

std::string suggest_name(offered_options offered, std::string_view name, name_style style) {
  std::vector<std::string> candidates;
  for (const offered_option& option : offered)
    if (option.ambient || style == name_style::flag) candidates.push_back(spell_name(option.name, style));
  for (listed_name& listed : listed_names(style)) candidates.push_back(std::move(listed.name));
  const std::string nearest = nearest_name(candidates, name, style);
  // A name that only another program or command takes is not misspelt.
  return normalise_name(nearest) == normalise_name(name) ? "" : nearest;
}

}  // namespace strata::app

#include "common/options.hpp"

#include <array>

#include "common/config_file.hpp"
#include "common/console.hpp"
#include "common/foreign_options.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/paths.hpp"
#include "strata/os/variables.hpp"
#include "strata/serve/request_defaults.hpp"

namespace strata::app {
namespace {

using variable_map = std::map<std::string, std::string>;

/// Takes the options of one source through both steps, and deals with the names that neither step knows.
struct source_reader {
  offered_options offered;
  other_keys others;
  collected_options& out;
  option_source source;
  /// Set for a config file of Niko1221/Strata. Each of its releases adds names, and none of those should keep
  /// a server from starting.
  bool tolerates_unknown = false;

  void read(std::span<const raw_option> options) const {
    for (const raw_option& given : options)
      for (const raw_option& own : translate_foreign(given, offered, source, out))
        if (!read_option(own, offered, source, out.options) && !read_alias(own)) report_unknown(own);
  }

  /// A config file may give a request default under any name that a request may.
  bool read_alias(const raw_option& raw) const {
    const std::string key(detail::serve::request_defaults::key_of(raw.name));
    if (raw.style != name_style::key || key.empty() || key == raw.name) return false;
    read(std::array{raw_option{key, raw.style, raw.value, raw.is_boolean, false, raw.name}});
    return true;
  }

  void read_arguments(std::span<const std::string> words) const {
    read(split_arguments(words, offered, source, count_foreign_values));
  }

  void read_variables(const variable_map& variables) const {
    std::vector<raw_option> options;
    for (const auto& [name, value] : variables)
      if (name.starts_with("STRATA_") && !value.empty())
        options.push_back({name, name_style::variable, value});
    sort_foreign_variables(options);
    read(options);
  }

  /// A variable that is unknown here never stops the program, since it was set for another.
  void read_llama_variables(const variable_map& variables) const {
    for (const raw_option& given : llama_variables(variables))
      for (const raw_option& own : translate_foreign(given, offered, source, out))
        if (!read_option(own, offered, source, out.options))
          out.notes.push_back(given.origin + " is unknown here, and ignored; see --help");
  }

  void report_unknown(const raw_option& raw) const {
    const name_style style = raw.style == name_style::positional ? name_style::flag : raw.style;
    const std::string nearest = suggest_name(offered, raw.name, style);
    const bool is_variable = style == name_style::variable;
    const bool may_be_another_programs = others == other_keys::skip && style == name_style::key;
    // Scripts have STRATA_ variables of their own, so one that resembles no known name is not reported.
    if (nearest.empty() && (may_be_another_programs || (is_variable && !source.base))) return;
    const std::string shown = detail::quote(raw.name) + source.place;
    const std::string hint = nearest.empty() ? "see --help" : "did you mean " + nearest + "?";
    if (!is_variable && !may_be_another_programs && !tolerates_unknown)
      detail::fail<usage_error>("{} is unknown; {}", shown, hint);
    out.notes.push_back(fmt::format("{} is unknown here, and ignored; {}", shown, hint));
  }
};

std::string config_path(const collected_options& typed, offered_options offered,
                        const variable_map& environment) {
  if (const given_option* given = last_given(typed.options, "config")) return given->value;
  const offered_option* option = find_option(offered, "config", name_style::key);
  const auto found = environment.find("STRATA_CONFIG");
  return option != nullptr && option->ambient && found != environment.end() ? detail::with_home(found->second)
                                                                            : "";
}

}  // namespace

collected_options collect_options(std::span<const std::string> arguments, offered_options offered,
                                  const variable_map& environment, other_keys others) {
  collected_options typed, result;
  source_reader{offered, others, typed}.read_arguments(arguments);
  if (const given_option* help = last_given(typed.options, "help")) return {.options = {*help}};

  const std::string path = config_path(typed, offered, environment);
  variable_map exports;
  const source_reader ambient{offered, others, result};
  if (others == other_keys::refuse) ambient.read_llama_variables(environment);
  if (path.empty()) {
    ambient.read_variables(environment);
  } else {
    bool is_foreign = false;
    const config_file config(
        path, [&](nlohmann::json& root) { is_foreign = translate_foreign_config(root, path); });
    const source_reader in_file{offered, others, result, {" in " + path, config.base}, is_foreign};
    in_file.read_arguments(config.arguments);
    in_file.read(config.keys);
    variable_map rest = environment;
    std::erase_if(rest, [&](const auto& variable) { return config.variables.contains(variable.first); });
    ambient.read_variables(rest);
    in_file.read_variables(config.variables);
    exports = config.variables;
    std::erase_if(exports, [](const auto& variable) { return variable.first.starts_with("STRATA_"); });
  }
  result.exports.merge(typed.exports);
  std::erase_if(result.exports, [&](const auto& variable) { return environment.contains(variable.first); });
  for (const auto& [name, value] : exports) result.exports[name] = value;
  result.options.insert(result.options.end(), typed.options.begin(), typed.options.end());
  result.notes.insert(result.notes.end(), typed.notes.begin(), typed.notes.end());
  join_hub_file(result.options);
  return result;
}

std::vector<given_option> gather_options(std::span<const std::string> arguments, offered_options offered,
                                         other_keys others) {
  collected_options result = collect_options(arguments, offered, detail::all_variables(), others);
  for (const std::string& line : result.notes) note(line);
  for (const auto& [name, value] : result.exports) detail::set_variable(name, value);
  return std::move(result.options);
}

}  // namespace strata::app

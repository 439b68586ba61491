#include "common/switching.hpp"

#include <algorithm>
#include <cctype>
#include <utility>

#include "common/console.hpp"
#include "common/switching_config.hpp"
#include "common/switching_names.hpp"
#include "strata/core/fail.hpp"
#include "strata/core/parse.hpp"
#include "strata/core/wording.hpp"
#include "strata/os/paths.hpp"
#include "strata/os/variables.hpp"

namespace strata::app {
namespace {

using detail::fail;
using detail::lower_case;
using variable_map = std::map<std::string, std::string>;
using word_list = std::span<const std::string>;

bool is_flag(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

bool is_switch(const offered_option& option) { return option.values.empty() || option.values == "off|on"; }

/// Whether a rule's `takes` lists the only values that fit, rather than standing for any.
bool is_literal(std::string_view takes) { return !takes.empty() && lower_case(takes) == takes; }

std::string as_switch(const std::string& value) {
  const std::string word = lower_case(value);
  if (detail::is_among(word, "|on|true|yes|1")) return "on";
  return detail::is_among(word, "off|false|no|0") ? "off" : value;
}

/// Whether a key is a flag of theirs that asks for something by being there, and so for nothing if false.
bool is_their_switch(const std::string& key) {
  const auto rules = find_rules(spelt(key, name_style::flag), name_style::flag);
  return !rules.empty() && rules.back()->takes.empty();
}

/// Where a variable's first rule stands in the table. Ours come last.
std::size_t rank_of(const std::string& variable) {
  const auto rules = find_rules(variable, name_style::variable);
  std::size_t rank = 0;
  for (const switching_section& section : switching_table())
    for (const switching_rule& rule : section.rules) {
      if (!rules.empty() && &rule == rules.front()) return rank;
      ++rank;
    }
  return rank;
}

const given_option* last_named(std::span<const given_option> options, std::string_view name) {
  const given_option* last = nullptr;
  for (const given_option& option : options)
    if (option.name == name) last = &option;
  return last;
}

/// Turns what comes from one place into the program's options.
class translator {
 public:
  /// `config` is null for the process's own arguments and environment.
  translator(std::span<const offered_option> offered, other_keys others, const config_file* config,
             std::string place, translation& out)
      : offered_(offered), others_(others), config_(config), place_(std::move(place)), out_(out) {}

  void read_arguments(word_list words) {
    bool has_model = false, flags_ended = false;
    while (!words.empty()) {
      const std::string& word = words.front();
      words = words.subspan(1);
      if (word == "--" && !flags_ended) {
        flags_ended = true;
      } else if (is_flag(word) && !flags_ended) {
        read_flag(word, words);
      } else if (config_ != nullptr) {  // Their engine has no such argument: it is an unknown flag's.
        unknown(word, name_style::flag);
      } else if (const offered_option* model = find_option(offered_, "model", name_style::key);
                 model != nullptr && !std::exchange(has_model, true)) {
        give(*model, word, "MODEL");
      } else {
        fail<usage_error>("{} belongs to no option; put a value with spaces in quotes, or see --help",
                          detail::quote(word));
      }
    }
  }

  void read_items(std::span<const config_file::item> items) {
    for (const auto& [key, text, is_boolean] : items) {
      const offered_option* option = find_option(offered_, key, name_style::key);
      const bool says_on = is_boolean && option != nullptr && detail::is_among("on", option->values);
      if (is_boolean && text == "false" && option == nullptr && is_their_switch(key)) continue;
      if (!read(key, name_style::key, says_on ? as_switch(text) : text)) unknown(key, name_style::key);
    }
  }

  /// In the table's order, so that of two variables for one setting the same one always wins.
  void read_variables(const variable_map& variables) {
    std::vector<std::pair<std::size_t, variable_map::const_pointer>> ordered;
    for (const auto& variable : variables)
      if (variable.first.starts_with("STRATA_") && !variable.second.empty())
        ordered.emplace_back(rank_of(variable.first), &variable);
    std::ranges::sort(ordered, {}, [](const auto& item) { return std::tie(item.first, item.second->first); });
    for (const auto& [rank, variable] : ordered)
      if (!read(variable->first, name_style::variable, variable->second))
        unknown(variable->first, name_style::variable);
  }

 private:
  /// How many of `rest` belong to a flag.
  std::size_t count_values(const std::string& name, word_list rest) const {
    const bool has_word = !rest.empty() && !is_flag(rest.front());
    if (const offered_option* option = find_option(offered_, name, name_style::flag))
      return !is_switch(*option) || (has_word && detail::is_among(lower_case(rest.front()), "on|off")) ? 1
                                                                                                       : 0;
    if (negated(name) != nullptr) return 0;
    const auto rules = find_rules(name, name_style::flag);
    if (rules.empty()) return has_word ? 1 : 0;
    const std::string_view takes = rules.back()->takes;
    if (!takes.starts_with('[')) return takes.empty() ? 0 : detail::split(takes, ' ').size();
    return has_word && detail::is_among(rest.front(), "on|off|auto|0|1|2|3|4|5|6|7|8") ? 1 : 0;
  }

  /// The switch that `--no-NAME` turns off, or null.
  const offered_option* negated(const std::string& flag) const {
    if (!flag.starts_with("--no-")) return nullptr;
    const offered_option* option = find_option(offered_, flag.substr(5), name_style::key);
    return option != nullptr && is_switch(*option) ? option : nullptr;
  }

  void read_flag(const std::string& word, word_list& rest) {
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    std::string value = equals == std::string::npos ? "" : word.substr(equals + 1);
    if (const std::size_t count = equals == std::string::npos ? count_values(name, rest) : 0; count > 0) {
      if (rest.size() < count) fail<usage_error>("{}{} lacks its value; see --help", name, place_);
      value = rest.front();
      rest = rest.subspan(count);
    }
    if (read(name, name_style::flag, value)) return;
    if (const offered_option* option = negated(name)) return give(*option, "off", name);
    unknown(name, name_style::flag);
  }

  /// Whether the user typed it for this very run.
  bool is_typed(name_style style) const { return config_ == nullptr && style == name_style::flag; }

  /// False if the name means nothing here.
  bool read(const std::string& name, name_style style, const std::string& value) {
    for (const switching_rule* rule : find_rules(name, style))
      if (const std::optional<std::string> ours = fit(*rule, name, value)) {
        follow(*rule, name, style, *ours);
        return true;
      }
    const offered_option* option = find_option(offered_, name, style);
    if (option != nullptr && (option->ambient || is_typed(style))) give(*option, value, name);
    return option != nullptr;
  }

  std::optional<std::string> fit(const switching_rule& rule, const std::string& name,
                                 const std::string& value) const {
    if (is_literal(rule.takes) && !detail::is_among(lower_case(value), rule.takes)) return std::nullopt;
    if (rule.convert == nullptr) return value;
    try {
      return rule.convert(located(value, rule.takes));
    } catch (const error& problem) {
      fail<usage_error>("{}{}: {}", name, place_, problem.what());
    }
  }

  void follow(const switching_rule& rule, const std::string& name, name_style style,
              const std::string& value) {
    for (const std::string_view setting : detail::split(rule.becomes, ' ')) {
      if (setting.empty()) continue;
      const std::size_t equals = setting.find('=');
      std::string_view targets = setting.substr(0, equals);
      if (lower_case(targets) != targets) {
        out_.exports.emplace(targets, setting.substr(equals + 1));
        continue;
      }
      const bool adds = targets.ends_with('+');
      targets.remove_suffix(adds ? 1 : 0);
      const offered_option* option = first_offered(targets, style);
      if (option == nullptr && is_typed(style)) say(name, "has no effect on this command");
      if (option == nullptr) return;

      std::string ours(equals == std::string_view::npos ? "{}" : setting.substr(equals + 1));
      if (const std::size_t hole = ours.find("{}"); hole != std::string::npos) ours.replace(hole, 2, value);
      if (const given_option* before = last_named(out_.options, option->name); adds && before != nullptr)
        ours.insert(0, before->value + ",");
      give(*option, ours, name);
    }
    if (!rule.remark.empty()) say(name, rule.remark);
  }

  const offered_option* first_offered(std::string_view targets, name_style style) const {
    for (const std::string_view target : detail::split(targets, '|'))
      if (const offered_option* option = find_option(offered_, target, name_style::key);
          option != nullptr && (option->ambient || is_typed(style)))
        return option;
    return nullptr;
  }

  /// A path in a config file starts from that file's base. Any path may start from the home folder.
  std::string located(const std::string& value, std::string_view placeholder) const {
    const bool is_path = detail::is_among(placeholder, "FILE|FOLDER|MODEL") && !value.starts_with("hf:") &&
                         !detail::is_among(lower_case(value), "|none|auto");
    if (!is_path) return value;
    return config_ != nullptr ? (config_->base / detail::parse_path(value)).string()
                              : detail::parse_path(value);
  }

  void give(const offered_option& option, const std::string& value, const std::string& name) {
    out_.options.push_back(
        {option.name, is_switch(option) ? as_switch(value) : located(value, option.values), name + place_});
  }

  void say(const std::string& name, std::string_view remark) {
    out_.notes.push_back(fmt::format("{} {}", name, remark));
  }

  void unknown(const std::string& name, name_style style) {
    const std::string nearest = nearest_name(offered_, name, style);
    const bool may_be_anothers = others_ == other_keys::skip && style == name_style::key;
    if (may_be_anothers && nearest.empty()) return;
    const std::string shown = detail::quote(name) + place_;
    const bool is_variable = style == name_style::variable;
    if (is_variable && config_ == nullptr && nearest.empty()) return;  // Scripts have variables of their own.
    const std::string hint = nearest.empty() ? "see --help" : "did you mean " + nearest + "?";
    // Every release of theirs has new names, and none of those should keep a server from starting.
    if (is_variable || may_be_anothers || (config_ != nullptr && config_->theirs))
      return say(shown, "is unknown here, and ignored; " + hint);
    fail<usage_error>("{} is unknown; {}", shown, hint);
  }

  std::span<const offered_option> offered_;
  other_keys others_;
  const config_file* config_;
  std::string place_;  ///< What follows a name in messages.
  translation& out_;
};

std::string config_path(const translation& typed, std::span<const offered_option> offered,
                        const variable_map& environment) {
  if (const given_option* given = last_named(typed.options, "config")) return given->value;
  const offered_option* option = find_option(offered, "config", name_style::key);
  const auto found = environment.find("STRATA_CONFIG");
  return option != nullptr && option->ambient && found != environment.end() ? detail::with_home(found->second)
                                                                            : "";
}

}  // namespace

translation translate_options(word_list arguments, std::span<const offered_option> offered,
                              const variable_map& environment, other_keys others) {
  translation typed, result;
  translator(offered, others, nullptr, "", typed).read_arguments(arguments);
  if (const given_option* help = last_named(typed.options, "help")) return {.options = {*help}};

  const std::string path = config_path(typed, offered, environment);
  variable_map exports;
  translator ambient(offered, others, nullptr, "", result);
  if (path.empty()) {
    ambient.read_variables(environment);
  } else {
    const config_file config(path);
    translator in_file(offered, others, &config, " in " + path, result);
    in_file.read_arguments(config.arguments);
    in_file.read_items(config.items);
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
  return result;
}

std::vector<given_option> gather_options(word_list arguments, std::span<const offered_option> offered,
                                         other_keys others) {
  translation result = translate_options(arguments, offered, detail::all_variables(), others);
  for (const std::string& line : result.notes) note(line);
  for (const auto& [name, value] : result.exports) detail::set_variable(name, value);
  return std::move(result.options);
}

}  // namespace strata::app

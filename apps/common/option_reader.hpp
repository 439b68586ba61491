#pragma once

// Reads a program's own options from flags, config keys and environment variables. It knows nothing of other
// engines: foreign_options.hpp translates their names before they get here.

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace strata::app {

/// An option that a program accepts. The one named "model" also takes the positional argument, and the one
/// named "config" names the config file.
struct offered_option {
  std::string name;  ///< Its flag without the leading dashes. '_' counts as '-'.
  /// Its placeholder or choices. Empty or "off|on" makes a switch: `--NAME`, `--no-NAME`, `--NAME off`.
  /// FILE, FOLDER, MODEL and "MODEL,..." mark paths, which a config file gives relative to its folder or its
  /// `cwd`.
  std::string values;
  bool ambient = true;  ///< Whether a config file and the variable STRATA_NAME may set it, besides its flag.
};
using offered_options = std::span<const offered_option>;

/// A value that the user gave to one of the offered options.
struct given_option {
  std::string name;    ///< Spelt as in the `offered_option`.
  std::string value;   ///< A list is joined by commas. A switch is "on" or "off".
  std::string origin;  ///< For messages: "-c", "STRATA_PORT", "port in strata-q2_0.json".
};

/// How a name is written: `--max-context`, `max_context`, `STRATA_MAX_CONTEXT`, or as a bare argument.
enum class name_style { flag, key, variable, positional };

/// A name and its value as the user wrote them, before the name is looked up.
struct raw_option {
  std::string name;  ///< For a positional argument, the argument itself.
  name_style style = name_style::flag;
  std::string value;
  bool is_boolean = false;  ///< The value was a JSON boolean, and is "true" or "false".
  bool appends = false;     ///< The value extends the option's comma-separated list instead of replacing it.
  std::string origin;       ///< The name to show in messages, if it differs from `name`.
};

/// Where options come from: a config file or, by default, this process's arguments and environment.
struct option_source {
  std::string place;                          ///< Follows a name in messages, as in " in strata.json".
  std::optional<std::filesystem::path> base;  ///< The folder that a config file's relative paths start from.

  /// Whether a name in this style was typed on the command line.
  bool is_typed(name_style style) const { return !base && style == name_style::flag; }
  /// Expands a leading ~ and applies `base`, if `placeholder` marks a path. Other values are unchanged.
  std::string resolve_path(const std::string& value, std::string_view placeholder) const;
};

/// Writes `bare`, a name with no leading dashes or prefix, in the given style.
std::string spell_name(std::string_view bare, name_style style);
/// The form in which names are compared: lower case, with '-' for '_'. Short flags keep their case.
std::string normalise_name(std::string_view name);
/// The offered option that `name` stands for, or null.
const offered_option* find_option(offered_options offered, std::string_view name, name_style style);
/// The candidate that `name` is most likely a misspelling of. Empty if none is close enough.
std::string nearest_name(std::span<const std::string> candidates, std::string_view name, name_style style);
/// The last value given to the option `name`, or null.
const given_option* last_given(std::span<const given_option> options, std::string_view name);

/// Returns how many arguments belong to a flag that the program does not offer. `next` is the argument after
/// the flag, or null if there is none or it is another flag.
using value_counter = std::function<std::size_t(const std::string& flag, const std::string* next)>;

/// Pairs each flag with its value, from `--NAME=VALUE` or `--NAME VALUE`. After `--`, every argument is
/// positional. Throws `usage_error` if a value is missing.
std::vector<raw_option> split_arguments(std::span<const std::string> words, offered_options offered,
                                        const option_source& source, const value_counter& count_other);

/// Appends `raw` to `out`, unless `source` may not set that option. Returns false if the program has no such
/// option. Throws `usage_error` for a positional argument other than the one model.
bool read_option(const raw_option& raw, offered_options offered, const option_source& source,
                 std::vector<given_option>& out);

}  // namespace strata::app

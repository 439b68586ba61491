#pragma once

// From a command line, a config file and the environment to a program's own options, whether they were
// written for this project, for Niko1221/Strata or for llama.cpp. docs/switching.md has the rules.

#include <map>
#include <span>
#include <string>
#include <vector>

namespace strata::app {

/// An option of the program's. One named "model" also takes the argument that has no flag, and one named
/// "config" names the config file.
struct offered_option {
  std::string name;  ///< Its flag, less the dashes. '_' counts as '-'.
  /// Its placeholder or choices. Empty or "off|on" makes a switch: `--NAME`, `--no-NAME`, `--NAME off`.
  /// FILE, FOLDER and MODEL are paths, which in a config file start from its folder or its `cwd`.
  std::string values;
  bool ambient = true;  ///< Whether a config file, and the variable STRATA_NAME, may set it too.
};

struct given_option {
  std::string name;    ///< As it was offered.
  std::string value;   ///< A list is joined by commas. A switch is "on" or "off".
  std::string origin;  ///< For messages: "-c", "STRATA_PORT", "port in strata-q2_0.json".
};

struct translation {
  /// From the config file, the environment, the file's `env` and then the arguments: the last of a name wins.
  std::vector<given_option> options;
  /// To be printed: one line for each thing that is no longer needed, or has changed.
  std::vector<std::string> notes;
  /// The rest of the config file's `env`, such as CUDA_VISIBLE_DEVICES.
  std::map<std::string, std::string> exports;
};

/// What to do about a config file's key that the program has no option for.
enum class other_keys {
  refuse,  ///< Unless the file is Niko1221/Strata's: the key then gets a note.
  skip,    ///< The file is meant for another of our programs.
};

/// `arguments` come without the program's name. Values are not checked. Throws `usage_error` for a bad config
/// file, a missing value or an unknown name, for which it suggests the nearest. If "help" is offered and
/// given, that is the only option in the result.
translation translate_options(std::span<const std::string> arguments, std::span<const offered_option> offered,
                              const std::map<std::string, std::string>& environment,
                              other_keys others = other_keys::refuse);

/// All that a program need call: translates with this process's environment, prints the notes, and exports
/// what the config file asks. Call it before starting any thread.
std::vector<given_option> gather_options(std::span<const std::string> arguments,
                                         std::span<const offered_option> offered,
                                         other_keys others = other_keys::refuse);

}  // namespace strata::app

#pragma once

// Gathers a program's options from its command line, a config file and the environment. Each option takes two
// steps: foreign_options.hpp translates the names of llama.cpp and Niko1221/Strata into ours, and then
// option_reader.hpp reads our own. docs/switching.md has the rules.

#include <map>

#include "common/option_reader.hpp"

namespace strata::app {

struct collected_options {
  /// In rising precedence: llama.cpp's variables, the config file, the environment, the file's `env`, and the
  /// command line. The last value of a name wins.
  std::vector<given_option> options;
  /// Lines for the user, one for each option that was ignored or whose meaning differs here.
  std::vector<std::string> notes;
  /// Environment variables to set, such as a CUDA_VISIBLE_DEVICES in the config file's `env`.
  std::map<std::string, std::string> exports;
};

/// What to do about a config file's key that the program has no option for. Only a program that refuses such
/// keys, as the server does, reads llama.cpp's variables.
enum class other_keys {
  refuse,  ///< Throw, unless the file is Niko1221/Strata's, in which case the key only gets a note.
  skip,    ///< Ignore it, since the file may be meant for another of our programs.
};

/// `arguments` excludes the program's name. Values are not checked. Throws `usage_error` for a bad config
/// file, a missing value or an unknown name, for which it suggests the nearest known one. If "help" is
/// offered and given, it is the only option in the result.
collected_options collect_options(std::span<const std::string> arguments, offered_options offered,
                                  const std::map<std::string, std::string>& environment,
                                  other_keys others = other_keys::refuse);

/// Calls `collect_options` with this process's environment, prints the notes and sets the exports. Call it
/// before starting any thread, since it changes the environment.
std::vector<given_option> gather_options(std::span<const std::string> arguments, offered_options offered,
                                         other_keys others = other_keys::refuse);

}  // namespace strata::app

#pragma once

// Translates the flags, variables and config files of llama.cpp and Niko1221/Strata into our own, by the
// rules in foreign_table.hpp.

#include <nlohmann/json_fwd.hpp>

#include "common/options.hpp"

namespace strata::app {

/// Returns the options of ours that `given` stands for, which may be none. If no rule matches, it returns
/// `given` unchanged. The rule's note and exported variables go to `out`.
std::vector<raw_option> translate_foreign(const raw_option& given, offered_options offered,
                                          const option_source& source, collected_options& out);

/// llama.cpp's variables in `environment`, each as the config key that its flag would be.
std::vector<raw_option> llama_variables(const std::map<std::string, std::string>& environment);

/// Merges the file that llama.cpp's -hff names into the repository that its -hf names. Throws `usage_error`
/// if there is a file but no repository.
void join_hub_file(std::vector<given_option>& options);

/// Rewrites the structured keys of a Niko1221/Strata config into plain values. Returns whether the file is
/// one of theirs, which is so if it names an engine to start or that engine's arguments.
bool translate_foreign_config(nlohmann::json& root, const std::filesystem::path& path);

/// The `value_counter` for foreign flags. An unknown flag takes the next argument, unless that is a flag too.
std::size_t count_foreign_values(const std::string& flag, const std::string* next);

/// Sorts variables into the table's order, with ours last, so that of two variables for one option the same
/// one always wins.
void sort_foreign_variables(std::vector<raw_option>& variables);

/// The name, ours or foreign, that `name` is most likely a misspelling of. Empty if none is close enough.
std::string suggest_name(offered_options offered, std::string_view name, name_style style);

}  // namespace strata::app

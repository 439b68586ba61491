#pragma once

// Paths as users type them.

#include <string>

namespace strata::detail {

/// The user's home folder, or an empty string if the environment names none.
std::string home_folder();

/// A path with the user's home folder in place of a leading "~", as a shell would have it.
std::string with_home(const std::string& path);

/// The same for a path that is an option's value. Throws `usage_error` for one that only a shell could
/// expand, such as "$HOME/x" or "~root/x", rather than have a folder made under that very name.
std::string parse_path(const std::string& path);

}  // namespace strata::detail

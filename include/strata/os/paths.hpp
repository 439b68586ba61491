#pragma once

// Expands "~" in paths that users type.

#include <string>

namespace strata::detail {

/// The user's home folder, or an empty string if the environment names none.
std::string home_folder();

/// Replaces a leading "~" with the user's home folder, as a shell would.
std::string with_home(const std::string& path);

/// Like `with_home`, for the value of an option. Throws `usage_error` for a path that only a shell could
/// expand, such as "$HOME/x" or "~root/x", so that no folder is created under that literal name.
std::string parse_path(const std::string& path);

}  // namespace strata::detail

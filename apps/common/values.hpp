#pragma once

// Option values as users type them. Each parser throws `usage_error` with what it expected.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "strata/routing/lossy.hpp"

namespace strata::app {

/// Ignores spaces around each part.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Whether `word` is exactly one of `choices`, which are joined by '|'.
bool is_among(std::string_view word, std::string_view choices);

std::int64_t parse_integer(std::string_view text, std::int64_t least, std::int64_t most);
double parse_real(std::string_view text, double least, double most);

/// "12G", "11.5GiB", "512 mb": the units are powers of 1024, and one is required.
std::uint64_t parse_bytes(std::string_view text);

/// The index of `text` among `choices`, which are joined by '|'. Letter case, and '_' for '-', do not matter.
int parse_choice(std::string_view text, std::string_view choices);

/// A path with the user's home folder in place of a leading "~", as a shell would have it.
std::string with_home(const std::string& path);

/// The same for a path that is an option's value. Throws `usage_error` for one that only a shell could
/// expand, such as "$HOME/x" or "~root/x", rather than have a folder made under that very name.
std::string parse_path(const std::string& path);

/// "tail-skip:7,prior", and the like.
routing::tunable parse_routing(std::string_view text);

}  // namespace strata::app

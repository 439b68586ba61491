#pragma once

// Parsers for option values that users type. Each throws a `usage_error` that says what it expected.

#include <cstdint>
#include <string_view>
#include <vector>

namespace strata::detail {

/// Splits `text` at each `separator`, and trims the spaces around each part.
std::vector<std::string_view> split(std::string_view text, char separator);

/// Whether `word` is exactly one of `choices`, which are joined by '|'.
bool is_among(std::string_view word, std::string_view choices);

std::int64_t parse_integer(std::string_view text, std::int64_t least, std::int64_t most);
double parse_real(std::string_view text, double least, double most);

/// Like `parse_integer`, but also takes the suffix "k" for 1,024, as in "32k".
std::int64_t parse_count(std::string_view text, std::int64_t least, std::int64_t most);

/// Parses a duration such as "90", "500ms", "30s", "5m" or "1.5h" into seconds, which a bare number means
/// too.
double parse_seconds(std::string_view text, double least, double most);

/// Parses a size such as "12G", "11.5GiB" or "512 mb". A unit is required except for "0", and all units are
/// powers of 1024.
std::uint64_t parse_bytes(std::string_view text);

/// The index of `text` among `choices`, which are joined by '|'. Letter case, and '_' for '-', do not matter.
int parse_choice(std::string_view text, std::string_view choices);

}  // namespace strata::detail

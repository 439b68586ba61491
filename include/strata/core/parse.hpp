#pragma once

// Values as users type them. Each parser throws `usage_error` with what it expected.

#include <cstdint>
#include <string_view>
#include <vector>

namespace strata::detail {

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

}  // namespace strata::detail

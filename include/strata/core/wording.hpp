#pragma once

// Helpers for comparing words that users type, and for building messages.

#include <cstdint>
#include <string>
#include <string_view>

namespace strata::detail {

/// Converts ASCII letters to lower case, and leaves all other bytes unchanged.
std::string lower_case(std::string_view text);

/// Returns `text` quoted, escaped and truncated, so that a message citing a file's contents stays one line.
std::string quote(std::string_view text);

/// Formats a count with its noun in the singular or plural: "1 thread", "6 threads".
std::string format_count(std::int64_t count, std::string_view noun);

}  // namespace strata::detail

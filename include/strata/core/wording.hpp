#pragma once

// Words as users type them and as messages cite them.

#include <cstdint>
#include <string>
#include <string_view>

namespace strata::detail {

/// Lowers ASCII letters only.
std::string lower_case(std::string_view text);

/// `text` in quotes, escaped and cut short, so that a message which cites a file's contents stays one line.
std::string quote(std::string_view text);

/// "1 thread", "6 threads".
std::string format_count(std::int64_t count, std::string_view noun);

}  // namespace strata::detail

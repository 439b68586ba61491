#pragma once

// Reads text files that a user supplies, such as prompts and chat templates, as UTF-8.

#include <cstdint>
#include <filesystem>
#include <string>

namespace strata::detail {

/// The default limit on a text file's size, in bytes. No real prompt or template comes near it.
inline constexpr std::uint64_t largest_text_file = std::uint64_t{64} << 20;

/// Converts a file's contents to UTF-8 without a byte-order mark. Besides UTF-8, it accepts UTF-16 with a
/// byte-order mark, which Windows PowerShell writes by default. `origin` names the file in errors.
std::string decode_text(std::string bytes, const std::filesystem::path& origin);

/// Reads the file and applies `decode_text`. Throws if it has more than `largest` bytes.
std::string read_text_file(const std::filesystem::path& path, std::uint64_t largest = largest_text_file);

}  // namespace strata::detail

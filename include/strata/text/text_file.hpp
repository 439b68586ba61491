#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace strata::detail {

/// In bytes: more than any prompt or template.
inline constexpr std::uint64_t largest_text_file = std::uint64_t{64} << 20;

/// A file's bytes as a user saved them, as UTF-8 with no byte-order mark. They may be in UTF-16, which
/// Windows PowerShell writes unless told otherwise.
std::string decode_text(std::string bytes, const std::filesystem::path& origin);

/// The same, from the file. Throws if it has more than `largest` bytes.
std::string read_text_file(const std::filesystem::path& path, std::uint64_t largest = largest_text_file);

}  // namespace strata::detail

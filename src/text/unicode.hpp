#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace strata::detail {

/// One step through UTF-8. A byte that starts no valid character is a step of its own, with a negative code.
struct character {
  std::int32_t code = 0;
  std::size_t size = 1;

  bool valid() const { return code >= 0; }
};

/// The character at the start, or the end, of `text`, which must not be empty.
character first_character(std::string_view text);
character last_character(std::string_view text);

std::size_t count_characters(std::string_view text);
std::string to_utf8(std::int32_t code);

/// The number of leading bytes that are valid UTF-8.
std::size_t valid_prefix(std::string_view text);

/// Whether `bytes` is the beginning, but not the whole, of some character.
bool is_unfinished_character(std::string_view bytes);

/// Normalisation form C of valid UTF-8, in O(n log n).
std::string to_nfc(std::string_view text);

}  // namespace strata::detail

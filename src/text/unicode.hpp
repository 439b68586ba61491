#pragma once

// UTF-8 decoding and validation, and Unicode normalisation.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace strata::detail {

/// One decoded UTF-8 character, with its size in bytes. An invalid byte has size 1 and a negative code.
struct character {
  std::int32_t code = 0;
  std::size_t size = 1;

  bool valid() const { return code >= 0; }
};

/// Decode the first and the last character of `text`, which must not be empty.
character first_character(std::string_view text);
character last_character(std::string_view text);

std::size_t count_characters(std::string_view text);
std::string to_utf8(std::int32_t code);

/// The number of leading bytes that are valid UTF-8.
std::size_t valid_prefix(std::string_view text);

/// Whether `bytes` is a proper prefix of some valid UTF-8 character.
bool is_unfinished_character(std::string_view bytes);

/// Normalises valid UTF-8 to Unicode NFC, in O(n log n).
std::string to_nfc(std::string_view text);

}  // namespace strata::detail

#include "strata/text/detokenizer.hpp"

#include <utility>

#include "unicode.hpp"

namespace strata {
namespace {

constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

/// Returns how many leading invalid bytes one U+FFFD replaces: the longest prefix that could have begun a
/// character, as the Unicode standard recommends.
std::size_t broken_prefix(std::string_view bytes) {
  std::size_t size = 1;
  while (size < bytes.size() && detail::is_unfinished_character(bytes.substr(0, size + 1))) ++size;
  return size;
}

}  // namespace

detokenizer::detokenizer(tokenizer vocabulary) : vocabulary_(std::move(vocabulary)) {}

std::string detokenizer::push(token_id token) {
  unfinished_ += vocabulary_.piece(token);
  std::string_view rest = unfinished_;
  std::string text;
  while (true) {
    const std::size_t valid = detail::valid_prefix(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    if (rest.empty() || detail::is_unfinished_character(rest)) break;
    text += replacement_character;
    rest.remove_prefix(broken_prefix(rest));
  }
  unfinished_.erase(0, unfinished_.size() - rest.size());
  return text;
}

std::string detokenizer::finish() {
  return std::string(std::exchange(unfinished_, {}).empty() ? "" : replacement_character);
}

}  // namespace strata

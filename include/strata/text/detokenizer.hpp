#pragma once

#include <string>

#include "strata/text/tokenizer.hpp"

namespace strata {

/// Streaming detokenizer: turns tokens into text without ever splitting a UTF-8 character. Every string
/// returned is valid UTF-8, with U+FFFD in place of invalid bytes. Concatenated, the strings equal
/// `tokenizer::decode` of all the tokens.
class detokenizer {
 public:
  explicit detokenizer(tokenizer vocabulary);

  /// Returns the text that `token` completes. It is empty if the token only adds to an unfinished character.
  std::string push(token_id token);

  /// Ends the stream and resets for another. Returns U+FFFD if the stream stopped inside a character.
  std::string finish();

 private:
  tokenizer vocabulary_;
  std::string unfinished_;
};

}  // namespace strata

#pragma once

#include <string>

#include "strata/text/tokenizer.hpp"

namespace strata {

/// Turns a stream of tokens into text without ever splitting a character. Every string returned is valid
/// UTF-8, with U+FFFD for bytes that are not, and together they equal `tokenizer::decode` of the whole.
class detokenizer {
 public:
  explicit detokenizer(tokenizer vocabulary);

  /// The text that `token` completes, which may be none.
  std::string push(token_id token);

  /// Ends the stream, giving U+FFFD if it stopped inside a character. Another stream may follow.
  std::string finish();

 private:
  tokenizer vocabulary_;
  std::string unfinished_;
};

}  // namespace strata
